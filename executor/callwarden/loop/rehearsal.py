"""The loop without side effects: reads run, and every other call is only checked."""

import json

from callwarden.client import Result
from callwarden.loop.model import Function, Message, Reply
from callwarden.loop.run import FIND, Loop, Made, Run


class Rehearsal(Loop):
    def _turn(self, reply: Reply, run: Run) -> tuple[list[Message], list[Made]]:
        if not reply.calls:
            return super()._turn(reply, run)
        messages, made = [], []
        for call in reply.calls:
            tool, arguments = self.meant(call.function)
            checked = self.client.check(tool, arguments, run_id=run.run_id)
            cut_off = bool(reply.cut_off_by) and call is reply.calls[-1]  # The service refuses that itself.
            # Checking first matters for a read too: if policy holds it, an approver would be asked.
            if cut_off or (checked.status == "ok" and self._only_reads(tool)):
                # It goes by the name that was judged here, so it cannot turn out to be another tool.
                named = call.model_copy(update={"function": Function(name=tool, arguments=arguments)})
                [message], [result] = super()._turn(Reply.of(named, cut_off), run)
            else:
                message = {"role": "tool", "tool_call_id": call.id, "content": _told(checked)}
                result = Made(tool, arguments, checked, rehearsed=True)
            messages.append(message)
            made.append(result)
        return messages, made

    def _only_reads(self, tool: str) -> bool:
        return self.tools[tool].risk == "read" if tool in self.tools else tool == FIND


def _told(checked: Result) -> str:
    if checked.error is None:
        return json.dumps({"status": checked.status})
    error = {"code": checked.error.code, "message": checked.error.message}
    return json.dumps({"status": checked.status, "error": error}, ensure_ascii=False)
