"""The table of cases in einsum_cases.json, through a real server."""

import pytest

import einsum_cases


@pytest.mark.parametrize("case", einsum_cases.load(), ids=lambda case: case["name"])
def test_case(client, case):
    assert einsum_cases.check(case, client.einsum, wording=True) is None
