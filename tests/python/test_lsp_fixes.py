"""The language server offers the compiler's quick fixes."""

from editor import Editor, edited
from lsprotocol import types

QUERY = "select 'é𝄞' as mark, total from silver.orders where total = null"


async def fixes(editor: Editor, name: str) -> dict[str, tuple[str, types.TextEdit]]:
    """The document and the edit of each fix for the one diagnostic of a file."""
    [found] = (await editor.diagnostics())[name]
    cursor = types.Range(found.range.start, found.range.start)
    asked = types.CodeActionParams(editor.document(name), cursor, types.CodeActionContext([found]))
    offered = {}
    for action in await editor.client.text_document_code_action_async(asked) or []:
        assert isinstance(action, types.CodeAction)
        assert action.kind == types.CodeActionKind.QuickFix
        assert action.edit is not None
        [(uri, [edit])] = (action.edit.changes or {}).items()
        offered[action.title] = (uri, edit)
    return offered


async def test_a_warning_can_be_fixed_or_allowed(shop: Editor) -> None:
    text = f"l2 gold.none {{ sql {{ {QUERY} }} }}"
    shop.type(text)
    fixed = {title: edited(text, edit) for title, (_, edit) in (await fixes(shop, "draft.elt")).items()}
    assert fixed == {
        "Write `is null`": text.replace("= null", "is null"),
        "Allow `null-comparison` in this rule": text.removesuffix(" }") + "\n  allow null-comparison\n}",
    }
    shop.type(fixed["Allow `null-comparison` in this rule"])
    assert await shop.codes() == {}


async def test_a_query_file_is_fixed_there_and_allowed_in_its_rule(shop: Editor) -> None:
    shop.type(QUERY, "none.sql")
    shop.type("l2 gold.none { sql 'none.sql' }")
    (query, edit), (rule, _) = (await fixes(shop, "none.sql")).values()
    assert (query, rule) == (shop.uri("none.sql"), shop.uri("draft.elt"))
    assert edited(QUERY, edit) == QUERY.replace("= null", "is null")
