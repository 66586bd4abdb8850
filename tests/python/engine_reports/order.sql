-- apache/datafusion#26283: A constant of an outer join's padded side is taken as constant above the join.
select t.id, u.w from silver.t t left join silver.u u on t.k = u.k and u.w = 20 order by u.w, t.id;

-- apache/datafusion#26283: A rank ignores the nulls that an outer join puts in a constant.
select t.id, rank() over (order by c.mark) as place from (select id, 1 as mark from silver.u) c
right join silver.t t on t.id = c.id + 3;

-- apache/datafusion#26898: A constant is taken as constant above a rollup.
select k, s, count(*) as n from silver.t where k = 1 group by rollup (k, s) order by k nulls first, s;

-- apache/datafusion#24422: Grouping sets of sorted rows are taken to come out sorted.
select id from (select id, b from (select id, b from silver.t order by id limit 8) s group by grouping sets ((id, b), (id))) g
order by id limit 6;

-- Fixed in DataFusion 56: Two constants that are not yet known are taken as one in a union.
select k, id from silver.t where k = (select max(k) from silver.u where k < 3)
union all select k, id from silver.t where k = (select min(k) from silver.u) order by k, id desc;

-- apache/datafusion#26455: A sort key that is constant in each input of a union is dropped from a limited sort.
select * from (select 2 as side, id from silver.t union all select 1 as side, id from silver.u) e
order by side, id desc limit 8;

-- apache/datafusion#26654: A merge keeps an order that holds only within each of its inputs.
select side, id, row_number() over (order by id, side) as place from (
  select * from (select 2 as side, id from silver.t union all select 1 as side, id from silver.u) e order by side, id limit 12
) s;

-- apache/datafusion#26747: A repartition keeps a constant that differs between its inputs.
select side, id, row_number() over (partition by id % 2 order by side, id) as place
from (select 2 as side, id from silver.t union all select 1 as side, id from silver.u) e;

-- apache/datafusion#26397: A sort on a second name for a constant fails to plan.
select k as a, k as b, id from silver.t where k = 2 order by b, id desc limit 5;

-- apache/datafusion#11596: A sum of two sorted columns is taken as sorted, wherever their nulls are.
select a + b as x from (
  select cast(early as double) as a, cast(early as double) as b from silver.big where id between 19998 and 20002
  order by early desc nulls first limit 5
) s order by x desc nulls last;

-- apache/datafusion#24208: `and` of sorted booleans is taken as sorted.
select b and id > 4 as x from (select b, id from silver.t order by b nulls first, id limit 9) s order by x nulls first;

-- apache/datafusion#24683: A negated column is taken as sorted in reverse, though NaN stays last.
select id from (select id, f from silver.t where id in (2, 7, 8, 9) order by f desc limit 4) s order by -f;

-- apache/datafusion#25526: A cast to a time of day is taken to keep a timestamp's order.
select id from (select id, seen from silver.t order by seen limit 9) s order by cast(seen as time);

-- apache/datafusion#25746: A logarithm with a base below 1 is taken as rising.
select id from (select id, f from silver.t where id > 6 order by f limit 3) s order by log(cast(0.5 as double), f);

-- apache/datafusion#20244: A remainder of a sorted column is taken as sorted.
select k, id % 2 as m, count(*) as n from (select k, id from silver.big order by k, id limit 30000) s
group by k, id % 2 order by k, m;

-- apache/datafusion#24958: A sort above `limit` with `offset` keeps too few rows.
select id, k from (select id, k from silver.t order by id limit 4 offset 3) s order by id, k;

-- apache/datafusion#24958: A finer sort above `limit` with `offset` keeps too few rows.
select d from (select d, id from silver.t order by d limit 3 offset 2) s order by d, id desc;

-- apache/datafusion#25408: A sort is moved below a limit, which then keeps other rows.
select id from (select id from silver.t order by id offset 6) s order by id desc;

-- apache/datafusion#26763: The sort of a limit is dropped when its key is not selected.
select s from (select s from silver.t order by d offset 5) e order by s;

-- Fixed in DataFusion 56: A coarser sort takes the place of the one that chooses a limit's rows.
select id from (select id, d from silver.t order by d desc limit 7) s order by floor(d) desc, id;

-- Fixed in DataFusion 56: A limit is applied below the filter that comes before it.
select id from (select id, k from silver.t order by id limit 8) s where k > 1 order by id limit 2;

-- Fixed in DataFusion 56: A limit is applied to each input of a union and not to the whole.
select count(*) as n from (
  select id from ((select id from silver.t order by id limit 5) union all (select id from silver.u order by id limit 5)) e
  order by id limit 3
) s;

-- apache/datafusion#22489: An outer `offset` is taken from an inner limit.
select k from (select k, count(*) as n from (select k from silver.t order by id limit 7) a group by k) g
order by n desc, k offset 1;

-- apache/datafusion#24809: A limit is lost when the partitions are planned again.
select count(*) as n, sum(id) as total from (select id from silver.big order by id desc limit 10) s;

-- apache/datafusion#24932: `distinct` with `order by` and `limit` gives too few rows.
with low as (select id from silver.u order by id limit 5)
select distinct id from (select id from low union all select id from low union all select id from low union all select id from low) e
order by id limit 4;

-- apache/datafusion#25349: `distinct` with a limit and no order loses a null.
select count(*) as n from (select distinct k from silver.t limit 6) s;

-- apache/datafusion#26445: The top groups by a maximum mishandle NaN.
select k from (select k, max(f) as top from silver.t group by k order by top desc limit 2) s;

-- apache/datafusion#23440: The top groups by a maximum lose one that has only nulls.
select k, max(v) as top from silver.t group by k order by top desc nulls first limit 2;

-- apache/datafusion#25471: A limit cuts off the rows that `lead` needs to pass over nulls.
-- duckdb: select id, lead(v ignore nulls) over (order by id) from silver.t order by id limit 6
select id, lead(v) ignore nulls over (order by id) as next from silver.t order by id limit 6;

-- apache/datafusion#25472: A limit cuts off the rows that a negative `lag` reads.
select id, lag(id, -2) over (order by id rows between unbounded preceding and current row) as x
from silver.t order by id limit 2;

-- apache/datafusion#26773: A limit allows for the look-ahead of one window, where two are stacked.
select id, max(a) over (order by id rows between current row and 2 following) as b
from (select id, max(id) over (order by id rows between current row and 2 following) as a from silver.t) s
order by id limit 2;

-- apache/datafusion#24959: A union of grouped inputs fails to plan under another grouping.
select k, sum(n) as n from (
  select k, count(*) as n from silver.big group by k union all select k, count(*) from silver.t group by k
) e group by k order by k;

-- apache/datafusion#25861: A count is taken from statistics that ignore a join's padding.
select count(b.x) as n from (values (1), (2), (3)) a(x) left join (values (2)) b(x) on a.x = b.x;

-- apache/datafusion#25227: A minimum is taken from statistics through a cast that changes the order.
select min(cast(x as varchar)) as low, max(cast(x as varchar)) as high from (values (9), (10), (200)) a(x);

-- apache/datafusion#26654: A limited sort by two keys is taken as sorted by the second alone.
select side, id from (
  select * from (select 2 as side, id from silver.t union all select 1 as side, id from silver.u) e order by side, id limit 12
) s order by id, side;

-- apache/datafusion#26283: An equality with a computed value is trusted above the outer join that pads it.
select t.id, c.a, c.b from silver.t t
left join (select id, k as a, coalesce(k, 0) as b from silver.u where k = coalesce(k, 0)) c on c.id = t.id
order by coalesce(c.a, 0), t.id;
