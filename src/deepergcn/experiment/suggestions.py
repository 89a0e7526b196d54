"""Error messages that suggest the key or choice that the user probably meant."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher, get_close_matches
from typing import Any

from deepergcn.experiment.config_files import GROUPS, read_group

# Other libraries' names for our settings, where they are too different to be matched by spelling.
_SYNONYMS = {
    "data": ("dataset",),
    "depth": ("layers", "num_layers", "n_layers"),
    "width": ("hidden", "hidden_channels", "hidden_dim", "hidden_size", "emb_dim"),
    "lr": ("learning_rate",),
    "weight_decay": ("wd",),
    "batch_size": ("bs",),
    "accelerator": ("device",),
    "devices": ("gpus",),
    "patience": ("early_stopping",),
    "out": ("out_dir", "output", "output_dir"),
}
_INTERNAL_KEYS = ("_target_", "_partial_", "defaults", "uses")
_MIN_SIMILARITY = 0.7


def format_choice_error(problem: str, name: str, choices: Iterable[str]) -> str:
    """Append to `problem` the choice that is closest to `name`, and the list of `choices`."""
    choices = sorted(choices)
    return f"{problem}.{format_suggestion(name, choices)}\nChoices: {', '.join(choices) or 'none'}."


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error message, or "" if no choice is close to `name`."""
    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, list(choices), n=1))


def format_unknown_key_error(key: str, settings: Mapping[str, Any]) -> str:
    """The message for a dotted `key` that the nested `settings` lack. Keys of every group are suggested."""
    if not key.startswith("hydra."):
        settings = {name: value for name, value in settings.items() if name != "hydra"}
    valid_keys = sorted({*_list_keys(settings), "experiment", "remedy", "sweep"})
    requirements = _find_optional_keys() | dict.fromkeys(valid_keys, "")
    scores = {
        candidate: (similarity, not requirement)
        for candidate, requirement in requirements.items()
        if (similarity := _compute_similarity(key, candidate)) >= _MIN_SIMILARITY
    }
    matches = [f"{each!r}{requirements[each]}" for each in scores if scores[each] == max(scores.values())]
    hint = f" Did you mean {' or '.join(matches)}?" if matches else ""

    parents = {each.rpartition(".")[0] for each in valid_keys}
    parent = max((each for each in parents if not each or key.startswith(f"{each}.")), key=len)
    siblings = [each for each in valid_keys if each.rpartition(".")[0] == parent]
    if parent in ("optimizer", "scheduler", "trainer"):
        hint += f" To pass another argument to the {parent}'s class, write +{key}=VALUE."
    return f"There is no setting {key!r}.{hint}\nChoices: {', '.join(siblings)}."


def _list_keys(options: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in options.items():
        if name not in _INTERNAL_KEYS:
            yield f"{prefix}{name}"
            if isinstance(value, dict):
                yield from _list_keys(value, f"{prefix}{name}.")


def _find_optional_keys() -> dict[str, str]:
    """The keys of all groups' files, each with a note that names the choices that define it."""
    choices = defaultdict(list)
    for group in (*GROUPS, "remedy", "hydra/launcher"):
        for name, options in read_group(group).items():
            for key in _list_keys(options, f"{group.replace('/', '.')}."):
                choices[key].append(f"{group}={name}")
    return {
        key: f" (with {', '.join(names[:3])}{', ...' if names[3:] else ''})" for key, names in choices.items()
    }


def _compute_similarity(key: str, candidate: str) -> float:
    """Compare the last components. Containment adds to the score, and an equal group breaks ties."""
    group, _, name = key.lower().rpartition(".")
    candidate_group, _, candidate_name = candidate.lower().rpartition(".")
    spellings = (candidate_name, *_SYNONYMS.get(candidate_name, ()))
    shorter, longer = sorted((name, candidate_name), key=len)
    similarity = max(SequenceMatcher(None, name, spelling).ratio() for spelling in spellings)
    if len(shorter) > 2 and (longer.startswith(shorter) or f"_{shorter}" in longer):
        similarity = max(similarity, 0.75 + similarity / 4)
    return similarity + 0.1 * SequenceMatcher(None, group, candidate_group).ratio() * bool(group)
