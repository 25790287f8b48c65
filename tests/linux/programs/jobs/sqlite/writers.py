"""Two processes share a counter, and then one dies in the middle of a transaction."""

import multiprocessing
import signal
import sqlite3
import sys

JOURNAL = sys.argv[1]


def connect(timeout=60):
    return sqlite3.connect(f"{JOURNAL}.db", timeout=timeout, isolation_level=None)


def count(writer):
    database = connect()
    for _ in range(200):
        database.execute("begin immediate")
        [(last,)] = database.execute("select coalesce(max(number), 0) from log")
        database.execute("insert into log values (?, ?)", (last + 1, writer))
        database.execute("commit")


def hold(pipe):
    database = connect()
    # With so small a cache, the unfinished transaction reaches the file.
    database.executescript("pragma cache_size = 1; begin; update log set writer = zeroblob(5000)")
    pipe.send("holding")
    signal.pause()


database = connect()
print(*database.execute(f"pragma journal_mode = {JOURNAL}"))
database.execute("create table log (number integer primary key, writer)")
database.close()

context = multiprocessing.get_context("fork")
writers = [context.Process(target=count, args=[name]) for name in ("one", "other")]
for writer in writers:
    writer.start()
for writer in writers:
    writer.join()

ours, theirs = context.Pipe()
holder = context.Process(target=hold, args=[theirs])
holder.start()
print(ours.recv())
for statement in "select count(*) from log", "begin immediate":
    try:
        print(*connect(timeout=0).execute(statement))
    except sqlite3.OperationalError as error:
        print(error)
holder.kill()
holder.join()
print(*connect().execute("select max(number), count(distinct writer) from log"))
