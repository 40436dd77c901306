"""Everything that differs between Linux, macOS and Windows. No other module asks which one it is on.

`posix` and `windows` define the same functions, and `posix` documents them.
"""

import sys

if sys.platform == "win32":
    from stoker.system import windows as _system
else:
    from stoker.system import posix as _system

nameless_file = _system.nameless_file
map_memory = _system.map_memory
unmap_memory = _system.unmap_memory
read_at = _system.read_at
write_at = _system.write_at
lock_byte = _system.lock_byte
unlock_byte = _system.unlock_byte
lock_file = _system.lock_file
unlock_file = _system.unlock_file
open_file = _system.open_file
change_time = _system.change_time
replace_file = _system.replace_file

inheritable = _system.inheritable
socket_pair = _system.socket_pair
describe_descriptors = _system.describe_descriptors
take_descriptors = _system.take_descriptors
send = _system.send
receive = _system.receive
wait = _system.wait
has_hung_up = _system.has_hung_up

at_fork = _system.at_fork
dump_stack_on_request = _system.dump_stack_on_request
request_stack = _system.request_stack
start_background_thread = _system.start_background_thread
allowed_cpus = _system.allowed_cpus
physical_memory = _system.physical_memory
