# Checks an elt project on each pull request. Copy it to .github/workflows/elt.yml, set PROJECT below, and add these
# repository variables:
#
#   ELT_REPOSITORY  the Git URL of elt's source
#   ELT_COMMIT      optional: the commit to build; by default, the newest
name: elt

on:
  pull_request:
  # Pull requests share only the caches of their base and default branches, so the checker is built there too.
  push:
    branches: [main]

permissions: {}

concurrency:
  group: elt-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  # The project's folder, from the repository's root.
  PROJECT: .

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      report: ${{ steps.diff.outputs.report }}
    steps:
      - name: Choose the checker's commit
        id: source
        env:
          REPOSITORY: ${{ vars.ELT_REPOSITORY }}
          COMMIT: ${{ vars.ELT_COMMIT }}
        run: |
          : "${REPOSITORY:?set the repository variable ELT_REPOSITORY to the Git URL of elt}"
          if [ -z "$COMMIT" ]; then
            COMMIT=$(git ls-remote --exit-code -- "$REPOSITORY" HEAD | awk '$2 == "HEAD" { print $1 }')
          fi
          echo "commit=$COMMIT" >> "$GITHUB_OUTPUT"
          echo "$HOME/elt-checker/bin" >> "$GITHUB_PATH"

      - name: Restore the checker
        id: cache
        uses: actions/cache/restore@v5
        with:
          path: ~/elt-checker
          key: elt-checker-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.commit }}

      # Before the checkout, so that no Rust settings in the pull request reach the build.
      - name: Build the checker
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          REPOSITORY: ${{ vars.ELT_REPOSITORY }}
          COMMIT: ${{ steps.source.outputs.commit }}
        run: |
          rustup update --no-self-update stable
          cargo install --locked --no-default-features --git "$REPOSITORY" --rev "$COMMIT" --root ~/elt-checker elt

      # Saved now, since a cache that waits for the job's end is lost when a check fails.
      - name: Save the checker
        if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5
        with:
          path: ~/elt-checker
          key: ${{ steps.cache.outputs.cache-primary-key }}

      - name: Check out the project
        id: checkout
        uses: actions/checkout@v5
        with:
          # `elt diff` reads the base branch.
          fetch-depth: 0
          persist-credentials: false

      - name: Check the layout
        run: elt -C "$PROJECT" fmt --check

      - name: Check names and types
        id: check
        if: ${{ !cancelled() && steps.checkout.outcome == 'success' }}
        run: elt -C "$PROJECT" check --format github

      - name: Compare with the base branch
        id: diff
        if: ${{ !cancelled() && steps.check.outcome == 'success' && github.event_name == 'pull_request' }}
        run: |
          report="$RUNNER_TEMP/report.md"
          status=0
          elt -C "$PROJECT" diff --base "origin/$GITHUB_BASE_REF" --format markdown --fail-on breaking \
            > "$report" || status=$?
          cat "$report" >> "$GITHUB_STEP_SUMMARY"
          # A comment holds 65,536 characters. Base64 keeps the text on one line, whatever is in it.
          if [ "$(wc -c < "$report")" -gt 60000 ]; then
            { head -c 60000 "$report" | sed '$d'; printf '\n%s\n' "The rest is in the run's summary."; } > "$report.cut"
            mv "$report.cut" "$report"
          fi
          echo "report=$(base64 --wrap=0 "$report")" >> "$GITHUB_OUTPUT"
          exit "$status"

  # A job of its own, so that the token that can write never meets the build or the project's files.
  comment:
    needs: check
    # Forks get a read-only token. Their report is in the run's summary.
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - name: Write or update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORT: ${{ needs.check.outputs.report }}
        run: |
          export MARK="<!-- elt diff $PROJECT -->"
          {
            echo "$MARK"
            if [ -n "$REPORT" ]; then base64 --decode <<< "$REPORT"; else echo "This commit could not be compared."; fi
            printf '\n[The run](%s)\n' "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          elif [ -n "$REPORT" ]; then
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi
