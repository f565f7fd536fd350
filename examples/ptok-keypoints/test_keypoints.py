from ptok.testing import check_token


def test_the_token_type_conforms() -> None:
    check_token("keypoint-pixels")
