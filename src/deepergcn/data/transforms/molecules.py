"""From SMILES to graphs with OGB's atom and bond features."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepergcn.data.io.ogb_adapter import import_offline
from deepergcn.data.store import Write
from deepergcn.data.transforms.edge_lists import write_edges
from deepergcn.errors import UserError

ATOM_FEATURES, BOND_FEATURES = 9, 3
MAX_SMILES_LENGTH = 5_000  # RDKit's ring perception can take minutes on longer ones


@dataclass
class Molecules:
    """The molecules that could be parsed; `rows` holds their indices in the input."""

    rows: np.ndarray
    errors: list[str]  # one per input, "" if it parsed
    scaffolds: list[str]
    canonical: list[str]  # canonical SMILES
    atoms: np.ndarray
    bonds: np.ndarray  # the two atoms, then the features
    sizes: np.ndarray

    def write_arrays(self, write: Write) -> None:
        write(x=self.atoms)
        write_edges(write, self.bonds[:, :2], self.sizes, mirror=True, edge_attr=self.bonds[:, 2:])


def parse_molecules(smiles: Iterable[str], *, scaffolds: bool = False, canonical: bool = False) -> Molecules:
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
    except ImportError as error:
        raise UserError("Reading SMILES needs RDKit: pip install 'deepergcn[smiles]'.") from error
    features = import_offline("ogb.utils.features")

    def parse_molecule(text: str) -> tuple[np.ndarray, np.ndarray, str, str]:
        if not 0 < len(text) <= MAX_SMILES_LENGTH:
            raise ValueError(f"over {MAX_SMILES_LENGTH} characters" if text else "empty")
        # RDKit would take what follows a space for a name, and parse half a molecule.
        molecule: Any = Chem.MolFromSmiles(text, parameters) if text.isascii() else None
        if molecule is None or not molecule.GetNumAtoms():
            raise ValueError("not valid SMILES")
        atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))  # faster than GetAtoms()
        bonds = [
            [bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), *features.bond_to_feature_vector(bond)]
            for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))
        ]
        return (
            np.array([features.atom_to_feature_vector(atom) for atom in atoms], np.int16),
            np.array(bonds, np.int16).reshape(-1, 2 + BOND_FEATURES),
            MurckoScaffoldSmiles(mol=molecule, includeChirality=True) if scaffolds else "",
            _format_canonical_smiles(molecule) if canonical else "",
        )

    parameters: Any = Chem.SmilesParserParams()
    parameters.parseName = False
    parsed, errors = [], []
    with rdBase.BlockLogs():
        for text in smiles:
            try:
                parsed.append(parse_molecule(text))
                errors.append("")
            except (ValueError, RuntimeError) as error:
                errors.append(str(error).partition("\n")[0])
    if not parsed:
        raise UserError(f"None of the {len(errors)} SMILES can be parsed. Check data.smiles_column.")
    atoms, bonds, scaffold_smiles, canonical_smiles = zip(*parsed, strict=True)
    sizes = np.array([list(map(len, atoms)), list(map(len, bonds))]).T
    rows = np.flatnonzero([not message for message in errors])
    arrays = np.concatenate(atoms), np.concatenate(bonds), sizes
    return Molecules(rows, errors, list(scaffold_smiles), list(canonical_smiles), *arrays)


def canonicalize_smiles(smiles: list[str]) -> list[str]:
    """Canonical SMILES. The inputs are unchanged if RDKit is absent or rejects them."""
    try:
        from rdkit import Chem, rdBase
    except ImportError:
        return smiles
    with rdBase.BlockLogs():
        molecules = (Chem.MolFromSmiles(text) if len(text) <= MAX_SMILES_LENGTH else None for text in smiles)
        return [
            _format_canonical_smiles(each) if each else text
            for text, each in zip(smiles, molecules, strict=True)
        ]


def _format_canonical_smiles(molecule: Any) -> str:
    from rdkit import Chem

    return str(Chem.MolToSmiles(molecule, ignoreAtomMapNumbers=True))
