"""The strings that denote a missing value in a table or an array."""

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?")
# Lower case. These mean "missing" among class names too.
EVIDENT_MARKERS = frozenset(
    {
        "",
        "na",
        "n/a",
        "n.a.",
        "<na>",
        "nan",
        "null",
        "?",
        "\\n",
        "unlabeled",
        "unlabelled",
        *_SPREADSHEET_ERRORS,
    }
)
# These mean "missing" among numbers, but could name a class.
_AMBIGUOUS_MARKERS = frozenset(
    {"none", "nil", "-", "--", "---", "–", "—", ".", "..", "nd", "n.d.", "n.d", "n/d", "nt", "n.t.", "nr"}
    | {"missing", "unknown", "undefined", "not determined", "not tested", "not measured", "not available"}
)
MARKERS = EVIDENT_MARKERS | _AMBIGUOUS_MARKERS
