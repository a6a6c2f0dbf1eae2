"""Runs the scene that the first argument names, for about as many CPU seconds as the second."""
import os, sys, time

SECONDS = float(sys.argv[2])


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(3000): pass  # line: spin


class Shop:
    def price(self, seconds):
        spin(seconds)  # line: price


def größe_計算(seconds):
    Shop().price(seconds)  # line: unicode


def calls():
    sorted([SECONDS], key=größe_計算)  # line: calls


def threads():
    import threading

    def in_thread():
        spin(SECONDS / 2)

    def in_main():
        spin(SECONDS / 2)

    done = threading.Event()
    for _ in range(30):
        threading.Thread(target=done.wait).start()
    thread = threading.Thread(target=in_thread)
    thread.start()
    in_main()
    thread.join()
    done.set()


def coroutines():
    import asyncio

    async def inner():
        try:
            spin(SECONDS / 2)  # line: awaited
            await asyncio.sleep(9)
        finally:
            spin(SECONDS / 2)  # line: cancelled

    async def handler():
        await inner()

    async def main():
        task = asyncio.ensure_future(handler())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())


def forks():
    def worker():
        spin(SECONDS)

    if os.fork() == 0:
        worker()
        os._exit(0)
    os.wait()


def reused():
    """Functions that differ only in one line deep inside take the same address in turn. What each
    calls says which it is."""
    def even(): spin(0.001)
    def odd(): spin(0.001)

    while time.thread_time() < SECONDS:
        for gap, callee in enumerate([even, odd]):
            source = "def made(f):\n" + " x = 1\n" * 100 + "\n" * gap + " f()\n" + " x = 1\n" * 100
            for name in "made", "make":
                space = {}
                exec(compile(source.replace("made", name), name, "exec"), space)
                space.pop(name)(callee)


def deep():
    def descend(depth):
        descend(depth - 1) if depth else spin(SECONDS)

    descend(700)


def damaged():
    """Links a frame of CPython 3.11 to itself, and then to random bytes."""
    import ctypes

    def victim():
        frame = ctypes.c_void_p.from_address(id(sys._getframe(1)) + 24).value
        previous = ctypes.c_void_p.from_address(frame + 48)
        noise = ctypes.create_string_buffer(os.urandom(4096))
        real = previous.value
        for wrong in frame, ctypes.addressof(noise), 8, None:
            previous.value = wrong
            spin(SECONDS / 4)  # line: damaged
        previous.value = real

    def broken():
        victim()

    broken()


def serve(stall):
    """An event loop that the other threads, or `stall` itself, hold up."""
    import select

    def handle(turn):
        stall(turn)

    poll = select.epoll()
    for turn in range(200):
        poll.poll(0.004)  # line: poll
        handle(turn)


def holding(hold):
    import threading

    def compress():
        time.sleep(0.5)
        hold()  # line: compress

    threading.Thread(target=compress).start()
    serve(lambda turn: None)


def gil_busy():
    start = time.thread_time()
    sum(range(10**6))
    count = int(10**6 * SECONDS / (time.thread_time() - start))
    holding(lambda: sum(range(count)))


def gil_asleep():
    import ctypes

    sleep = ctypes.PyDLL(None).usleep
    holding(lambda: sleep(int(SECONDS * 1e6)))


def lends():
    """Holds a file lock while it computes in a library, time after time."""
    import fcntl, hashlib

    def settle(file):
        fcntl.flock(file, fcntl.LOCK_EX)
        print(flush=True)
        end = time.thread_time() + SECONDS
        while time.thread_time() < end: hashlib.pbkdf2_hmac("sha256", b"a", b"b", 20000)

    while True:
        with open("ledger", "w") as file:
            settle(file)
        time.sleep(0.05)


def collection():
    import gc

    gc.disable()
    kept = [[[]] for _ in range(10**6)]

    def tidy(turn):
        if turn == 150:
            gc.collect()

    serve(tidy)


def finalizer():
    """Another thread runs while a collection waits in a finalizer."""
    import gc, threading

    def bystander():
        kept = [[] for _ in range(100)]
        spin(SECONDS)

    class Slow:
        def __del__(self):
            thread = threading.Thread(target=bystander)
            thread.start()
            thread.join()

    cycle = Slow()
    cycle.itself = cycle
    del cycle
    gc.collect()


def forever():
    print(flush=True)
    while True:
        calls()


def asleep():
    print(flush=True)
    time.sleep(60)  # line: asleep


def writes():
    def log():
        os.getppid()  # line: log

    for _ in range(100):
        spin(SECONDS / 100)
        log()


if sys.argv[3:] != ["at-once"]:
    # A tool that has just started needs a moment to find us, and longer on a busy machine.
    time.sleep(0.3)
globals()[sys.argv[1]]()  # line: module
