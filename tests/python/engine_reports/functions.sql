-- apache/datafusion#25055: `count` with `order by` skips rows whose sort key is null.
select count(id order by v) as n from silver.t;

-- apache/datafusion#25711: `avg` with `order by` panics.
select k, avg(cast(id as double) order by v) as n from silver.t group by k;

-- apache/datafusion#25402: `min` and `sum` with `order by` fail across partitions.
select k, min(id order by v) as low, sum(id order by v) as total from silver.t group by k;

-- apache/datafusion#25400: An aggregate with a repeated sort key fails.
select k, array_agg(id order by id desc, id desc) as ids from silver.t group by k;

-- apache/datafusion#25196: Two aggregates with the same sort key fail across partitions.
-- duckdb: select k, first(s order by id), last(v order by id) from silver.t group by k
select k, first_value(s order by id) as a, last_value(v order by id) as b from silver.t group by k;

-- apache/datafusion#26440: `array_agg(distinct …)` comes out reversed beside an aggregate with the opposite order.
select array_agg(id order by id) as up, array_agg(distinct id order by id desc) as down from silver.u;

-- apache/datafusion#24989: A grouped `bit_xor` ignores `distinct`.
-- may be refused
select id > 0 as g, bit_xor(distinct k) as x, count(distinct id) as n from silver.u group by 1;

-- apache/datafusion#26484: `covar_pop` ignores `distinct`.
-- may be refused
select covar_pop(distinct k, k % 2) as x from silver.t;

-- apache/datafusion#25461: `corr(distinct …)` of one column with itself fails to plan.
-- may be refused
select corr(distinct k, k) as x from silver.t;

-- apache/datafusion#24953: A grouped `corr` of large values loses its digits.
select id > 0 as g, round(corr(id + 1000000000, k + 1000000000), 4) as x from silver.t group by 1;

-- apache/datafusion#24419: `median` and `percentile_cont` of decimals lose digits.
-- rows: [[1.877, 1.877]]
select median(d) as a, percentile_cont(0.5) within group (order by d) as b from silver.t where id < 3;

-- apache/datafusion#26485: A moving `bit_xor` gives 0 for a frame of nulls.
select id, bit_xor(v) over (order by id rows between 1 preceding and current row) as x from silver.t;

-- apache/datafusion#23872: A moving `min` keeps a value that has left its frame.
select id, min(v) over (order by id rows between 1 preceding and current row) as x from silver.t;

-- apache/datafusion#22138: A moving `avg` gives NaN for a frame of nulls.
select id, avg(v) over (order by id rows between 1 preceding and current row) as x from silver.t;

-- apache/datafusion#25860: A frame that ends before its row sees only those null peers that have arrived.
select n, count(*) as times from (
  select count(*) over (order by late nulls first range between 2 preceding and 1 preceding) as n from silver.big
) s group by n;

-- apache/datafusion#26067: Lists with nulls are not found to be peers.
-- may be refused
select id, count(*) over (order by [k]) as n from silver.t;

-- apache/datafusion#24887: A window that is reversed to share a sort fails to plan.
select id, sum(v) over (order by id rows unbounded preceding) as a,
  array_agg(id) over (order by id desc rows between 1 preceding and current row) as b from silver.t;

-- apache/datafusion#26400: A window that adds to a named one ignores it.
-- may be refused
select id, sum(id) over (w order by id) as x from silver.t window w as (partition by k);

-- apache/datafusion#25471: `lead` stops at a gap of nulls that it should pass over.
-- duckdb: select id, lead(v, 2 ignore nulls) over (order by id) from silver.t
select id, lead(v, 2) ignore nulls over (order by id) as x from silver.t;

-- apache/datafusion#25700: `to_char` of a constant uses the first row's format for every row.
-- duckdb: select id, if(id % 2 = 0, '2024', '05') from silver.u
select id, to_char(date '2024-05-06', case when id % 2 = 0 then '%Y' else '%m' end) as x from silver.u;

-- apache/datafusion#24991: `regexp_instr` finds a group in the first match, whichever is asked for.
-- may be refused
-- rows: [[5]]
select regexp_instr('ab ab', 'a(b)', 1, 2, 'i', 1) as x;

-- apache/datafusion#24987: `regexp_replace` fails on empty flags.
select id, regexp_replace(s, 'a', 'o', '') as x from silver.t;

-- apache/datafusion#25046: `regexp_like` fails on empty flags.
-- duckdb: select id from silver.t where regexp_matches(s, '[ae].+')
select id from silver.t where regexp_like(s, '[ae].+', '');

-- apache/datafusion#25430: `date_trunc` rounds a constant before 1970 upwards.
select date_trunc('second', timestamp '1960-05-06 07:08:09.5') = timestamp '1960-05-06 07:08:09' as x;

-- apache/datafusion#26676: The epoch of a difference of timestamps loses its fraction.
select extract(epoch from seen - timestamp '2024-01-05 21:00:00') as x from silver.t where id = 1;

-- apache/datafusion#25293: `unnest` of a null struct shows the fields that it had.
-- may be refused
-- rows: [[null]]
select unnest(nullif(p, p)) from (select named_struct('n', id) as p from silver.t where id = 4) s;

-- apache/datafusion#25122: A field of a null struct has the value that it had.
-- may be refused
-- rows: [[null]]
select nullif(p, p)['n'] as n from (select named_struct('n', id) as p from silver.t where id = 4) s;

-- apache/datafusion#24986: `array_has_all` of a null list and an empty one is not null.
-- rows: [[3, null, null], [4, true, false]]
select id, array_has_all(xs, array_slice([id], 2, 1)) as a, array_has_any(xs, array_slice([id], 2, 1)) as b
from silver.t where id in (3, 4);

-- apache/datafusion#25229: `array_append` to a null list shows the items that it had.
-- rows: [[[0], [0]]]
select array_append(nullif(xs, xs), 0) as a, array_prepend(0, nullif(xs, xs)) as b from silver.t where id = 1;

-- apache/datafusion#25230: `array_repeat` of a null list shows the items that it had.
-- rows: [[[null, null]]]
select array_repeat(nullif(xs, xs), 2) as x from silver.t where id = 1;

-- apache/datafusion#24132: `array_sort` uses the first row's direction for every row.
-- may be refused
-- rows: [[7, [1, 7]], [8, [8, 1]], [9, [1, 9]]]
select id, array_sort([id, 1], case when b then 'asc' else 'desc' end) as x from silver.t where id > 6;
