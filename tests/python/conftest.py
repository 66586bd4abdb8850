from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from editor import SHOP, Editor, editing, write


@pytest.fixture
async def shop(tmp_path: Path) -> AsyncIterator[Editor]:
    write(tmp_path, SHOP)
    async with editing(tmp_path) as editor:
        yield editor
