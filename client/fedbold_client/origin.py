"""Where a model came from."""

from pydantic import AwareDatetime

from fedbold_common.models.card import Card
from fedbold_common.records import Record


class Origin(Record):
    """The source model, and the check of its signature. A file has had none."""

    name: str
    sha256: str
    fingerprint: str | None = None
    verified_at: AwareDatetime | None = None
    notice: str | None = None
    card: Card

    @property
    def notices(self) -> list[str]:
        """List what the operator should know before relying on the model."""
        unsigned = (
            "The model is unsigned: no registry vouches for it or for what its card says. Use it "
            f"only if you know where it came from. Its SHA-256 is {self.sha256}."
        )
        return [*([] if self.verified_at else [unsigned]), *filter(None, [self.notice])]
