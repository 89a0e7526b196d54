"""Published sizes, which distinguish a benchmark from generated data with its name and layout."""

# Graphs in a collection, nodes in a single graph; None if unknown.
SIZES = {
    "cora": 2_708,
    "citeseer": 3_327,
    "pubmed": 19_717,
    "minesweeper": 10_000,
    "tolokers": 11_758,
    "ogbg-molbace": 1_513,
    "ogbg-molbbbp": 2_039,
    "ogbg-molchembl": None,
    "ogbg-molclintox": 1_477,
    "ogbg-molesol": 1_128,
    "ogbg-molfreesolv": 642,
    "ogbg-molhiv": 41_127,
    "ogbg-mollipo": 4_200,
    "ogbg-molmuv": 93_087,
    "ogbg-molpcba": 437_929,
    "ogbg-molsider": 1_427,
    "ogbg-moltox21": 7_831,
    "ogbg-moltoxcast": 8_576,
    "ogbg-ppa": 158_100,
    "ogbl-collab": 235_868,
    "ogbl-ddi": 4_267,
    "ogbn-arxiv": 169_343,
    "ogbn-products": 2_449_029,
    "ogbn-proteins": 132_534,
}


def compare_size(name: str, size: int) -> list[str]:
    """A log message if `size` is not the published one."""
    if SIZES[name] in (size, None):
        return []
    unit = "graphs" if name.startswith("ogbg") else "nodes"
    return [f"This {name} has {size:,} {unit}, not {SIZES[name]:,}: its runs are marked as generated data."]
