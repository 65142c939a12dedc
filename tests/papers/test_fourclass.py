import math

import pytest
import torch

from cw_dnn.papers.yamamoto2022.network import FourClass, likeliest_rule, standardise, threshold_rule
from cw_dnn.papers.yamamoto2022.tied import Tied


def test_it_is_the_papers_table_2():
    network, values, sizes = FourClass.load(), torch.zeros(1, 2, 1, 8192), []
    for layer in network.convolutions:
        values = layer(values)
        sizes.append(values.shape[-1])
    assert list(dict.fromkeys(sizes)) == [8177, 8162, 2040, 2033, 2026, 506, 503, 500, 125]
    counts = [sum(map(torch.numel, layer.parameters())) for layer in (*network.convolutions, *network.dense)]
    assert list(filter(None, counts)) == [528, 4112, 4128, 8224, 8256, 16448, 4096512, 32832, 260]
    assert sum(counts) == 4_171_300


def test_both_parts_share_one_mean_and_deviation():
    vectors = torch.tensor([[1 + 5j, 3 + 7j]])
    assert standardise(vectors).flatten().tolist() == pytest.approx([x / math.sqrt(5) for x in (-3, -1, 1, 3)])
    assert not standardise(0 * vectors).any()


def test_the_two_decision_rules():
    logits = torch.tensor([[1.0, 0, 0, 0], [0, 20, 0, 0], [0, 0, 1, 0], [-9, -9, 0, 13.7], [-9, -9, 0, 13.9]])
    assert likeliest_rule(logits).tolist() == [False, True, False, True, True]
    assert threshold_rule(logits).tolist() == [False, False, False, False, True]


def test_tied_weights_are_saved_as_the_same_function(tmp_path):
    tied, vectors = Tied(0), torch.randn(3, 2, 8192, generator=torch.Generator().manual_seed(0))
    vectors[1, :, 4000:4100] *= 4
    tied.save(tmp_path / "w")
    assert (tmp_path / "w").stat().st_size < 8.5e6
    assert torch.allclose(FourClass.load(tmp_path / "w")(vectors), tied(vectors), rtol=0.02, atol=0.002)
    assert not torch.allclose(Tied(1)(vectors), tied(vectors), rtol=0.02, atol=0.002)
