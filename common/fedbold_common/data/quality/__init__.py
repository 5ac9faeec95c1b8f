"""Checks of a whole cohort. They warn or stop, and never drop or change a subject."""

from fedbold_common.data.quality.duplicates import require_distinct

__all__ = ["require_distinct"]
