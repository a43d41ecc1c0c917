import ast
from collections import Counter
from pathlib import Path

import toolmend


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in Path(toolmend.__file__).parent.rglob("*.py"))
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert len(counts) > 100 and [name for name, count in counts.items() if count > 1] == []
