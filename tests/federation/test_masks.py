import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedbold_client.identity import Identity
from fedbold_common.protocol import masks
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.plan import MAX_SITES

SITES = [Identity.generate(f"S{number}") for number in range(6)]
DIGEST = bytes(32)


def replies(values, digests=None):
    sites = SITES[: len(values)]
    peers = [site.public for site in sites]
    return {
        site.name: masks.mask(masks.encode(each, len(sites)), site.masking_key, peers, digest)
        for site, each, digest in zip(sites, values, digests or [DIGEST] * len(sites), strict=True)
    }


@given(st.data(), st.integers(3, 6), arrays.array_shapes(min_dims=0, min_side=0))
def test_masks_cancel_in_the_sum(data, sites, shape):
    values = arrays.arrays(np.float64, shape, elements=st.floats(-1e8, 1e8))
    sent = [{"w": data.draw(values), "count": np.array([7.0])} for _ in range(sites)]
    total = masks.unmasked_sum(list(replies(sent).values()))
    np.testing.assert_allclose(total["w"], sum(each["w"] for each in sent), rtol=0, atol=1e-6)
    assert total["count"] == [7 * sites]


def test_no_subset_of_replies_shows_anything():
    sent = replies([{"a": np.zeros(4000), "b": np.zeros(4000)}] * 4)
    assert not np.array_equal(sent["S0"]["a"], sent["S0"]["b"])
    for size in (1, 2, 3):
        words = sum(each["a"] for each in list(sent.values())[:size])
        bits = np.unpackbits(words.view(np.uint8)).reshape(-1, 64)
        assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.06


def test_a_site_that_got_another_request_spoils_the_sum():
    total = masks.unmasked_sum(
        list(replies([{"w": np.ones(99)}] * 3, [DIGEST, DIGEST, b"\1" * 32]).values())
    )
    assert np.median(np.abs(total["w"])) > 1e9


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 2e10, -masks.site_limit(3)])
def test_a_value_outside_a_sites_share_is_an_error(value):
    with pytest.raises(RefusedError) as refusal:
        masks.encode({"w": np.array([0.0, value])}, 3)
    assert refusal.value.code == Refusal.OUT_OF_RANGE


@pytest.mark.parametrize("sites", [3, 4, 6])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_allowed_values_do_not_wrap(sites, sign):
    value = sign * np.nextafter(masks.site_limit(sites), 0)
    total = masks.unmasked_sum(list(replies([{"w": np.array([value])}] * sites).values()))
    assert total["w"] == pytest.approx([sites * value])
    assert masks.site_limit(MAX_SITES) > 1e8
