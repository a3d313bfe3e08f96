from vllm_gfx import markdown


def test_a_cell_stays_text():
    assert markdown.table(["a|b", "n"], [["_x_ a_b @me #1 <b>\n\x1b[2J", 3]]).splitlines() == [
        r"| a\|b | n |",
        "| --- | --- |",
        r"| \_x\_ a_b @<!---->me #<!---->1 \<b\> | 3 |",
    ]


def test_a_cell_of_markdown_keeps_its_marks_and_its_column():
    assert markdown.table(["**a**"], [["`b|c`"]], markdown.marked_up) == "| **a** |\n| --- |\n| `b\\|c` |"
