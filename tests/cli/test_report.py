from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import make_sfts, source, stamps

from cw_dnn.cli.report import main
from cw_dnn.search import search

FORMATS = Path(__file__).parents[1] / "store" / "formats"
MARKUP = '<script>alert(1)<script> & $x^$ "q"'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_page_is_whole_and_names_stay_text(tmp_path, capsys, rough_calibration):
    timestamps = stamps()
    pattern = make_sfts(tmp_path / MARKUP, timestamps, 20, source(20.07, 4, timestamps.middle_gps))
    (tmp_path / "lines").write_text("20.125")
    search(pattern, (20, 20.15), statistics="cascade,resnet", known_lines=tmp_path / "lines").write(tmp_path / "a.fits")
    search(pattern, (20, 20.05), confidence=0.9).write(tmp_path / "ul.fits")
    words = [f"-i{tmp_path}/a.fits", f"-o{tmp_path}/a.html", f"--title={MARKUP}"]
    assert main([*words, f"--upper-limits={tmp_path}/ul.fits"]) == 0
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags and page.text.count(MARKUP) == 3  # the title, the heading and the SFTs
    others = [link for link in page.links if not link.startswith("data:image/png")]
    assert len(page.links) - len(others) == 8 and others == ["#cascade-1", "#resnet-1"]
    for expected in (
        "20.070",
        "vetoed: a known line",
        "100.0%",
        "The lowest is h0",
        "2 of 3 bands",
        "LALPULSAR VERSION",
    ):
        assert expected in page.text
    assert main([*words, f"--upper-limits={tmp_path}/a.fits"]) == 1 and "holds no limits" in capsys.readouterr().err
    assert main([f"-i{tmp_path}/a.html", f"-o{tmp_path}/b.html"]) == 1 and "not FITS" in capsys.readouterr().err


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.fits")), ids=lambda path: path.stem)
def test_stored_results_get_a_page(tmp_path, path):
    assert main([f"-i{path}", f"-o{tmp_path}/a.html"]) == 0
    assert "Provenance" in Page(tmp_path / "a.html").text
