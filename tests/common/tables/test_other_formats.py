import bz2
import gzip
import lzma
import pickle

import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from flame_common.errors import FlameError
from flame_common.tables import read_table

ARFF = b"% Synthetic, 2 rows\n\n@RELATION demo\n@attribute age numeric\n@data\n47\n52\n"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (ARFF, "ARFF"),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04"), "R's data"),
        (pickle.dumps({"age": [47, 52]}), "pickle"),
        (bz2.compress(b"age\n47\n"), "compressed"),
        (lzma.compress(b"age\n47\n"), "compressed"),
    ],
    ids=["arff", "rds", "pickle", "bzip2", "xz"],
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, name):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(FlameError, match=f"{name}.*does not read"):
        read_table(tmp_path / "t.csv")


def test_an_spss_portable_file_is_read(tmp_path):
    frame = pd.DataFrame({"AGE": [47.5, None, 80], "DX": ["ill", "well", "ill"]})
    pyreadstat.write_por(frame, tmp_path / "t")
    assert_frame_equal(read_table(tmp_path / "t").frame, frame)
