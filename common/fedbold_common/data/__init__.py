"""From a site's files or arrays to a `Cohort`. Nothing here knows a model.

scans, labels, arrays, extraction/   the ways in, which take the settings in `options`
checking    everything that `site-client check` finds
series/     one subject's runs: turned the right way, matched to the atlas, censored, z-scored
quality/    checks of a whole cohort: duplicates, outliers, warnings
formats/    one file's bytes as numbers, and the sidecars beside it
tables/     tables of subjects, and how their ids are matched to scans
folders/    which files are scans, and whose
preprocessing   the words in which a cohort and a card state their denoising
atlases/    which regions a file's columns stand for, and how they map onto a model's
"""
