import pytest

from triga.core.documents import read_yaml, write_yaml


@pytest.mark.parametrize("one_line", [False, True])
def test_control_characters_and_line_breaks_survive_writing_and_reading(one_line):
    for code in [*range(1, 0xA1), 0x2028, 0x2029, 0xFEFF]:
        text = f"a{chr(code)}b"
        document = {text: [text], "alone": chr(code)}
        assert read_yaml(write_yaml(document, one_line)) == document
