"""Runs queries on a real engine: `engines.py duckdb|spark NAME...` runs NAME.sql into NAME.out.parquet."""

import os
import sys
import time
from pathlib import Path


def on_duckdb():
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return lambda query, path: connection.sql(query).write_parquet(path)


def on_spark():
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(
        SPARK_HOME=os.path.dirname(pyspark.__file__),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_SCALA_VERSION="2.12" if pyspark.__version__.startswith("3.") else "2.13",
    )
    # A master, and two executors that are processes of their own with a core each.
    session = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "4")
        .config("spark.scheduler.minRegisteredResourcesRatio", "1")
        .config("spark.scheduler.maxRegisteredResourcesWaitingTime", "170s")
        .config("spark.cores.max", "2")
        .getOrCreate()
    )
    # The driver is listed too.
    executors = len(session.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) - 1
    assert executors == 2, f"{executors} executors"
    return lambda query, path: session.sql(query).write.parquet(os.path.abspath(path))


engine, *names = sys.argv[1:]
run = {"duckdb": on_duckdb, "spark": on_spark}[engine]()
for name in names:
    began = time.monotonic()
    run(Path(f"{name}.sql").read_text(encoding="utf-8"), f"{name}.out.parquet")
    print(f"{engine} ran {name} in {time.monotonic() - began:.1f} s")
