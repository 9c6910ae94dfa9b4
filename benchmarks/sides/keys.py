"""A side with a Redis server of its own, filled by variadic commands."""

from collections import defaultdict
from contextlib import contextmanager

from benchmarks.measure import process_cpu
from tests.support.servers import RedisServer

from . import Side

BATCH = 6000  # Arguments in one command: a multiple of every command's group size.
# Redis measures on a slightly larger sphere than the other sides.
REDIS_METRES_PER_KM = 1000 * 6_372_797.560856 / 6_371_008.8


class OwnRedis(Side):
    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.server = cleanup.enter_context(RedisServer())

    def server_cpu(self):
        return process_cpu(self.server.process.pid)

    @contextmanager
    def writing(self):
        """Yield `write(command, key, *args)`, and send what it gathered at the end."""
        gathered = defaultdict(list)
        yield lambda command, key, *args: gathered[command, key].extend(args)
        pipeline = self.server.client().pipeline(transaction=False)
        for (command, key), args in gathered.items():
            for start in range(0, len(args), BATCH):
                pipeline.execute_command(command, key, *args[start : start + BATCH])
                if len(pipeline) >= 1000:
                    pipeline.execute()
        pipeline.execute()
