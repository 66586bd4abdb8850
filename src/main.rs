//! The `elt` command.

mod cli;

#[cfg(feature = "runtime")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(feature = "runtime")]
    if elt::answer_ssh_prompt() {
        return std::process::ExitCode::SUCCESS;
    }
    cli::main()
}
