"""Groups and joins twenty million rows that DuckDB makes up."""

import duckdb

duckdb.sql("create table sales as select i, hash(i) % 1000000 as item from range(20000000) t(i)")
QUERY = """
    select count(*) from (
        select item % 1000, median(total)
        from (select item, sum(i) as total from sales group by item) group by all
    )"""
print(duckdb.sql(QUERY).fetchall()[0][0])
