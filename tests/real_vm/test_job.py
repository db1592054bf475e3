"""A job on a machine of its own, whose real system writes files of its own all the while."""

from tests.real_vm.lab import lab_on

WRITES = """
set -e
echo 1 >out/result
echo 2 >model.pt
echo 3 >/tmp/draft
echo 4 >/dev/shm/buffer
sudo sh -c 'umask 077; mkdir /srv/runs; echo 5 >/srv/runs/private; echo 6 >/mnt/shard'
sudo docker volume create kept
sudo sh -c 'echo 7 >/var/lib/docker/volumes/kept/_data/rows'
sudo apt-get update && sudo apt-get install --yes hello
"""


def test_all_that_it_wrote_outside_its_folder_comes_home_and_nothing_of_the_systems(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "write.sh").write_text(WRITES)
    with lab_on("azure", tmp_path) as lab:
        lab.gpud("run", "--output", "out", "--rm", "--yes", "--", "sh", "write.sh", cwd=project)
        (home,) = lab.gpud.home.files.iterdir()
        files = (each for each in home.rglob("*") if each.is_file())
        assert {str(each.relative_to(home)): each.read_bytes()[:9] for each in files} == {
            "disk/tmp/draft": b"3\n",
            "disk/dev/shm/buffer": b"4\n",
            "disk/srv/runs/private": b"5\n",
            "disk/mnt/shard": b"6\n",
            "disk/var/lib/docker/volumes/kept/_data/rows": b"7\n",
        }
        assert (project / "out/result").read_text() == "1\n"
        assert lab.cloud.leftovers() == []
