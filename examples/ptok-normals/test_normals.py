from ptok.testing import check_token


def test_the_token_type_conforms() -> None:
    check_token("normals-vqvae", {"grid": 4, "width": 32, "fit_steps": 150, "fit_batch": 4})
