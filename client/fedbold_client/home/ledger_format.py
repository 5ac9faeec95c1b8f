"""What `ledger.json` holds."""

from typing import Any, ClassVar

from pydantic import AwareDatetime, Field

from fedbold_common.records import Document, Hex32, Record


class Debit(Record):
    time: AwareDatetime
    what: str
    mu_squared: float | None = Field(ge=0)
    """None for a release without noise, whose cost has no bound."""
    sha256: Hex32 | None = None
    entered: bool = False
    """Whether the operator entered it afterwards, so that the log has no release for it."""


class LedgerFile(Document):
    max_bytes: ClassVar = 64 * 2**20
    format_version: int = 3
    debits: tuple[Debit, ...] = ()

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        debits = [
            {"mu_squared" if name == "cost" else name: value for name, value in debit.items()}
            for debit in fields.get("debits", ())
        ]
        return fields | {"debits": debits}
