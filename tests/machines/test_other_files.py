from gpud.machines.other_files import describe_folder


async def test_results_are_named_before_gits_own_files(tmp_path):
    (tmp_path / "dot-git").mkdir()
    for name in "abc":
        (tmp_path / "dot-git" / name).write_text("a sample hook")
    (tmp_path / "loss").write_text("1")
    assert f"{tmp_path}: loss, dot-git/" in await describe_folder(tmp_path)
