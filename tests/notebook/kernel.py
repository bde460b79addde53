"""A real Jupyter kernel, driven as a front end drives it."""

import os
from tempfile import TemporaryDirectory

from attrs import Factory, define
from jupyter_client.manager import KernelManager
from nbformat.v4 import output_from_msg

PATIENCE = 90


def addresses(folder):
    """A kernel's ports are chosen long before it binds them, so another test could take one."""
    return {} if os.name == "nt" else {"transport": "ipc", "ip": os.path.join(folder, "kernel")}


@define
class Cell:
    outputs: list = Factory(list)
    """What the cell shows at the end."""
    frames: list = Factory(list)
    """Every piece of HTML that it showed on the way."""
    prompts: list = Factory(list)
    status: str = ""

    @property
    def html(self):
        return "".join(out.get("data", {}).get("text/html", "") for out in self.outputs)

    @property
    def printed(self):
        return "".join(out.text for out in self.outputs if out.get("name") == "stdout")

    @property
    def complaints(self):
        return "".join(
            out.text if out.get("name") == "stderr" else "\n".join(out.get("traceback", ()))
            for out in self.outputs
        )


class Kernel:
    def __init__(self, cwd):
        self._folder = TemporaryDirectory()  # pytest's paths can be too long for a socket
        self._manager = KernelManager(**addresses(self._folder.name))
        self._manager.start_kernel(cwd=str(cwd))
        self._client = self._manager.client()
        self._client.start_channels()
        self._client.wait_for_ready(PATIENCE)

    def close(self):
        self._client.stop_channels()
        self._manager.shutdown_kernel()
        self._folder.cleanup()

    def interrupt(self):
        self._manager.interrupt_kernel()

    def run(self, code, typed=None, on_frame=None):
        """Run a cell. `typed` answers its prompts, where `...` presses the stop button.

        Without `typed` there is no stdin. `on_frame` sees each piece of HTML as it comes.
        """
        cell, displays, answers = Cell(), {}, iter(typed or ())

        def on_output(message):
            kind, content = message["msg_type"], message["content"]
            display_id = content.get("transient", {}).get("display_id")
            if kind == "update_display_data":
                displays[display_id].data = content["data"]
            elif kind in ("stream", "display_data", "execute_result", "error"):
                displays[display_id] = output_from_msg(message)
                cell.outputs.append(displays[display_id])
            if html := content.get("data", {}).get("text/html"):
                cell.frames.append(html)
                if on_frame:
                    on_frame(html)

        def on_prompt(message):
            prompt, answer = message["content"]["prompt"], next(answers)
            cell.prompts.append(prompt)
            if answer is ...:
                self.interrupt()
            else:
                self._client.input(answer)

        reply = self._client.execute_interactive(
            code,
            allow_stdin=typed is not None,
            stop_on_error=False,
            timeout=PATIENCE,
            output_hook=on_output,
            stdin_hook=on_prompt,
        )
        cell.status = reply["content"]["status"]
        return cell

    def value(self, expression):
        cell = self.run(f"print({expression}, end='')")
        assert cell.status == "ok", cell.complaints
        return cell.printed
