-- apache/datafusion#24816: Files are skipped for one aggregate that another still needs.
select min(id) as low, max(id + 1) as high from silver.big;

-- apache/datafusion#25579: Files are skipped for a column whose bound is still null.
select min(early) as a, min(late) as b from silver.big;

-- apache/datafusion#26056: An aggregate's run-time filter outlives a round of recursion.
with recursive r as (
  select 0 as step, cast(0 as bigint) as low
  union all select step + 1, m.low from r cross join (select min(id) as low from silver.big) m where step < 3
) select step, low from r;

-- apache/datafusion#26669: A join's run-time filter outlives a round of recursion.
with recursive r as (
  select cast(1 as bigint) as id union all select t.id from r join silver.t t on t.id = r.id + 2
) select id from r;

-- apache/datafusion#26670: A limited sort's run-time filter outlives a round of recursion.
with recursive r as (
  select 0 as step, cast(0 as bigint) as high
  union all select step + 1, m.id from r cross join (select id from silver.t order by id desc limit 1) m where step < 3
) select step, high from r;

-- apache/datafusion#25999: A limited sort on a list drops rows by a bound that orders nulls differently.
select id from silver.big order by [early] desc nulls first, id limit 3;

-- apache/datafusion#25264: A join's run-time filter is applied to another column of the same name.
select j.id, g.a, g.b from (select id from silver.u where id = 1) j join (
  select t.id as a, u.id as b from silver.t t left join silver.u u on t.id = u.id + 7 group by t.id, u.id
) g on j.id = g.b;

-- apache/datafusion#25259: A filter is moved to another column of the same name.
select t.id as a, u.id as b from silver.t t left join silver.u u on t.id = u.id + 7
join (select id from silver.u where id = 2) j on j.id = u.id;

-- Fixed in DataFusion 56: A join's run-time filter passes a limit, which then keeps other rows.
select s.id from (select id from silver.u where id = 5) j join (select id from silver.t order by id limit 2) s on j.id = s.id;

-- apache/datafusion#15812: A file is skipped by a maximum that leaves out NaN.
select id from silver.t where f > 100;

-- apache/datafusion#24804: A column with one number and NaN is taken as that number.
select id from silver.t where f <> 1;

-- apache/datafusion#24804: A join's run-time filter skips the file that holds its NaN.
select a.id as a, b.id as b from (select id, f from silver.t where id = 2) a join silver.t b on a.f = b.f;

-- apache/datafusion#24804: A limited sort skips the file that holds NaN.
select id from silver.t order by f desc limit 1;

-- apache/datafusion#26452: A file is skipped by the times of day of its first and last timestamps.
select id from silver.t where cast(seen as time) < time '04:00:00';

-- apache/datafusion#25780: A scan takes as constant a column that its filter only uses to skip files.
select id, k from silver.t where k = 2 order by k, id desc limit 1;
