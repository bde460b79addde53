import pytest

from .kernel import Kernel


@pytest.fixture(scope="module")
def own_jupyter(tmp_path_factory):
    """Keep the developer's kernels, start-up files and choice of agent out."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("jupyter")))
        patch.setenv("IFLOW_SYNC_AGENT", "demo")
        patch.delenv("IFLOW_SYNC_URL", raising=False)
        yield


@pytest.fixture(scope="module")
def kernel(own_jupyter, tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("cwd"))
    yield kernel
    kernel.close()
