import pytest

from deepergcn.data import Heterophilous, OGBLinks, Planetoid, PygDataset, Synthetic
from deepergcn.errors import UserError


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Synthetic(hops=1001), "data.hops must be an integer from 1 to 1000, not 1001."),
        (lambda: Synthetic(graphs="64"), "data.graphs must be an integer of at least 10, not '64'."),
        (lambda: Synthetic(batch_size=True), "data.batch_size must be an integer of at least 1, not True."),
        (lambda: Synthetic(dense=1), "data.dense must be true or false, not 1."),
        (lambda: Planetoid("Cora"), "data.name must be one of cora, citeseer, pubmed, not 'Cora'."),
        (lambda: OGBLinks(["ddi"]), "data.name must be one of ogbl-collab, ogbl-ddi, not ['ddi']."),
        (lambda: Heterophilous("tolokers", split=2.0), "data.split must be an integer from 0 to 9, not 2.0."),
        (lambda: PygDataset({}, scale="no"), "data.scale must be true or false or null, not 'no'."),
    ],
)
def test_invalid_option_names_the_parameter_the_valid_values_and_the_value(construct, message):
    with pytest.raises(UserError) as error:
        construct()
    assert str(error.value) == message


def test_unknown_option_raises_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'hop'"):
        Synthetic(hop=3)
