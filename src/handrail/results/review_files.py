"""Reviews as a file for git: one JSON record on each line, so that two people's additions merge."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from handrail.core.problems import InputError
from handrail.core.review import Review
from handrail.core.settings import first_problem
from handrail.files import read_json_lines, writing
from handrail.store import Store

_REVIEW = TypeAdapter(Review)


def import_reviews(store: Store, file: Path) -> int:
    """Adds the file's reviews that the store lacks, and says how many the file has."""
    reviews = []
    for line in read_json_lines(file):
        try:
            reviews.append(_REVIEW.validate_python(line.data))
        except ValidationError as error:
            raise line.error(first_problem(error, line.data), "the review") from None
        if not reviews[-1].reason.strip():
            raise InputError(f"{line.place_of([])}: the review needs a reason.")
    return len(store.add_reviews(reviews))


def export_reviews(store: Store, file: Path) -> int:
    """Writes every review and withdrawal. Those that the file has already are kept."""
    if file.exists():
        import_reviews(store, file)
    reviews = store.reviews()
    with writing(file):
        file.write_bytes(b"".join(_REVIEW.dump_json(each, exclude_defaults=True) + b"\n" for each in reviews))
    return len(reviews)
