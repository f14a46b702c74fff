"""`convert mmrec` on LightGCN's and MMSSL's files, and advice that the converters can follow."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from dataset_converters.content_file import read_content
from dataset_converters.errors import InputError
from dataset_converters.folder import describe
from dataset_converters.mmrec import convert_mmrec
from dataset_converters.movielens import convert_movielens
from recbole_mm.cli import main


def pairs(*parts):
    lines = [line for part in parts for line in Path(f"out/out.{part}.inter").read_text().splitlines()[1:]]
    return sorted(line.replace("\t", "") for line in lines)


@pytest.fixture
def lists():
    Path("train.txt").write_text("0 0 1  2 \r\n\n1\t2\n2\n")
    Path("test.txt").write_text("0 3\n1 0")


def test_adjacency_lists_keep_their_test_and_get_a_validation_part(lists):
    convert_mmrec(".", "out")
    assert pairs("train", "valid") == ["00", "01", "02", "12"]
    assert (len(pairs("valid")), pairs("test")) == (1, ["03", "10"])


def test_a_bad_adjacency_list_is_refused_with_its_line(lists):
    Path("test.txt").write_text("0 3\n1 0 4.5\n")
    with pytest.raises(InputError, match=r"test\.txt, line 2: '1 0 4\.5' is not"):
        convert_mmrec(".", "out")


def test_a_file_of_vectors_that_is_not_used_is_named(lists):
    for name in ("image_feat", "vggish", "clip"):
        np.save(name, np.ones((4, 2)))
    convert_mmrec(".", "out", features={"video": "clip.npy"})
    assert [line.split()[-1] for line in describe(Path("out")).splitlines() if ".npy" in line] == ["NAME=vggish.npy"]


def test_matrices_are_read_and_their_pickles_are_not():
    matrices = {"trnMat": [[1, 0, 0, 0], [0, 1, 0, 0]], "valMat": [[0, 1, 0, 0]], "tstMat": [[0, 0, 1, 0]]}
    for name, rows in matrices.items():
        Path(f"{name}.pkl").write_bytes(pickle.dumps(sparse.coo_matrix(rows)))
    with pytest.raises(InputError, match=r"trnMat\.pkl .* is not opened.*save_npz\('trnMat\.npz'"):
        convert_mmrec(".", "out")
    for name, rows in matrices.items():
        sparse.save_npz(name, sparse.csr_matrix(rows))
    np.save("text_feat", np.ones((4, 2)))
    assert convert_mmrec(".", "out")["items with text vectors"] == 4
    assert [pairs(part) for part in ("train", "valid", "test")] == [["00", "11"], ["01"], ["02"]]
    np.savez("tstMat", format="csr", data=np.array([{}]))
    with pytest.raises(InputError, match=r"tstMat\.npz is not a sparse matrix"):
        convert_mmrec(".", "out")


def test_mmrec_can_leave_photos_unfetched(lists):
    Path("items.csv").write_text("item,title,image\n0,Hat,http://photos.invalid/0.jpg\n")
    assert main(["convert", "mmrec", ".", "--items=items.csv", "--download_photos=false", "--out=out"]) == 0


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_movielens_titles_are_read_without_the_file_of_users(encoding):
    Path("movies.dat").write_text("1::Café (1990)::Drama\n", encoding)
    Path("ratings.dat").write_text("1::1::5::978000000\n")
    convert_movielens(".", "out")
    assert read_content(Path("out"))["1"]["text"]["title"] == "Café (1990)"
