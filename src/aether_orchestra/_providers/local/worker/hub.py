"""Files from the Hugging Face Hub, with progress and with errors that name the fix."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.local.worker.pipe import ParentPipe


class HubRepository:
    def __init__(self, name: str, channel: ParentPipe) -> None:
        self._name = name
        self._channel = channel

    def list_files(self) -> list[str]:
        self._channel.progress("asking the Hugging Face Hub")
        with _explained():
            return huggingface_hub.list_repo_files(self._name)

    def download(self, file: str) -> Path:
        channel = self._channel

        class Bar(tqdm):  # type: ignore[misc]
            """Reports to the parent. A Xet download counts bytes received and bytes written."""

            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"file": io.StringIO(), "disable": False})
                self._received = self.n

            def update(self, n: float = 1) -> None:
                self.n += n
                if self.total:
                    done = min(max(self.n, self._received) / self.total, 1)
                    channel.progress(f"downloading {file}, {self.total / 1e6:,.0f} MB", done)
                else:
                    channel.progress(f"downloading {file}")

            def update_transfer(self, n: float = 1) -> None:
                self._received += n
                self.update(0)

            def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
                """The parent shows no transfer rate."""

        with _explained():
            path = huggingface_hub.hf_hub_download(self._name, file, tqdm_class=Bar)
        return Path(path).absolute()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise SetupError(
            "the repository is gated; accept its terms on the Hub and set HF_TOKEN"
        ) from None
    except errors.HFValidationError as error:
        raise SetupError(str(error)) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        fix = "check the name, and set HF_TOKEN if it is private"
        raise SetupError(
            f"the Hugging Face Hub answered HTTP {status}; "
            + (fix if status in (401, 403, 404) else "try again later")
        ) from None
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError) as error:
        raise SetupError(
            f"it is not cached, and the Hugging Face Hub cannot be reached ({error}); "
            "connect once, or name a file on disk with local:PATH"
        ) from None
