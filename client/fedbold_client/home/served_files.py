"""Where `serve` reads the site's scans and labels, so that `approve` can check them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from fedbold_client.site_files import SiteFiles
from fedbold_common.data.options import DemographicOptions, LabelOptions, ScanOptions
from fedbold_common.records import Document


class ServedFiles(Document):
    data: Path
    scans: ScanOptions
    labels: LabelOptions | None
    demographics: DemographicOptions
    site_files: SiteFiles

    @classmethod
    def given(
        cls,
        data: Path,
        scans: ScanOptions,
        labels: LabelOptions | None,
        demographics: DemographicOptions,
        site_files: SiteFiles,
    ) -> Self:
        """With whole paths, since `approve` may run in another folder."""
        return cls(
            data=Path(data).absolute(),
            scans=_with_whole_paths(scans, "motion_table", "exclude", "atlas_image"),
            labels=labels and _with_whole_paths(labels, "table"),
            demographics=demographics,
            site_files=_with_whole_paths(site_files, "table"),
        )


def _with_whole_paths(options: Any, *names: str) -> Any:
    paths = {name: Path(given) for name in names if (given := getattr(options, name))}
    return replace(options, **{name: each.absolute() for name, each in paths.items()})
