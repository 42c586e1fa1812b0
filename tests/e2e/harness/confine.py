"""Executes a command under a container's seccomp profile: `confine.py PROFILE COMMAND...`.

A call that the profile lacks kills the process, where an engine would only fail the call.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

KILL_PROCESS, ALLOW = 0x8000_0000, 0x7FFF_0000

if __name__ == "__main__":
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
    for group in json.loads(Path(sys.argv[1]).read_text())["syscalls"]:
        assert group["action"] == "SCMP_ACT_ALLOW"
        for name in group["names"]:
            number = library.seccomp_syscall_resolve_name(name.encode())
            assert library.seccomp_rule_add(rules, ALLOW, number, 0) == 0, name
    assert library.seccomp_load(rules) == 0
    os.execvp(sys.argv[2], sys.argv[2:])
