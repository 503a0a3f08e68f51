from rich.table import Table

from triga.cli import terminal


def test_a_name_cannot_command_the_terminal(capsys):
    hostile = "a\x1b]0;title\x07\x9b2J[red]b"
    table = Table("name")
    table.add_row(hostile)
    terminal.console.print(f"{hostile}\nnext")
    terminal.console.print(table)
    shown = capsys.readouterr().out
    assert shown.count("a ]0;title  2J[red]b") == 2
    assert "b\nnext" in shown
