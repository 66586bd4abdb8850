-- Fixed in DataFusion 56: Reordering joins drops a key that reads two tables.
select a.id as a, b.id as b, c.id as c from silver.t a cross join silver.u b
join silver.u c on a.id + b.id = c.id and a.k = c.k;

-- Fixed in DataFusion 56: A join on `=` matches nulls beside one on `is not distinct from`.
select a.id as a, b.id as b, c.id as c from silver.t a join silver.u b on a.k = b.k
join silver.u c on (a.v is not distinct from c.w);

-- apache/datafusion#22964: A join's run-time filter drops nulls that match.
select k from silver.u intersect select k from silver.t;

-- apache/datafusion#24763: One equality written both ways round is taken as a contradiction.
select id from silver.t where day = '2024-01-06' and '2024-01-06' = day;

-- apache/datafusion#24763: A bound with its literal on the left displaces a tighter one.
select id from silver.t where day >= '2024-01-06' and '2024-01-06' < day;

-- apache/datafusion#26783: A filter above a union reads the wrong one of two columns with the same flat name.
-- may be refused
select * from (select id, v as "e.id" from silver.t union all select id, w from silver.u) e where e.id > 4;

-- apache/datafusion#24686: Stacked projections with the same expression are merged into one.
select f * 2 as f from (select f * 2 as f from (select f * 2 as f from silver.t where id > 6) a) b;

-- apache/datafusion#26557: A union whose first input is empty takes the other's columns by name.
select id, k from silver.t where false union all select k, id from silver.u;

-- apache/datafusion#26356: A group key that is computed from another key fails to plan.
select e.k, e.k + 1 as next, 5 as five, count(*) as n from (select k from silver.t) e group by e.k, e.k + 1, 3;

-- apache/datafusion#24444: An aggregate's argument is computed for rows that its filter rejects.
-- duckdb: select k, sum(60 % nullif(id - 1, 0)) from silver.t group by k
select k, sum(60 % (id - 1)) filter (where id <> 1) as n from silver.t group by k;

-- apache/datafusion#26184: An argument that two filtered aggregates share is computed for every row.
-- duckdb: select sum(60 % nullif(id - 1, 0)), max(60 % nullif(id - 1, 0)) from silver.t
select sum(60 % (id - 1)) filter (where id > 1) as a, max(60 % (id - 1)) filter (where id > 2) as b from silver.t;

-- apache/datafusion#24750: Two windows that simplify to the same one fail to plan.
select id, sum(v) over (order by id) as a, sum(case when true then v end) over (order by id) as b from silver.t;

-- apache/datafusion#25891: A grouping set's member that needs a cast loses its name.
select k + d as x, count(*) as n from silver.t group by rollup (k + d);

-- apache/datafusion#21570: A rollup of no rows has no total.
select k, count(*) as n from silver.t where id > 100 group by rollup (k);

-- apache/datafusion#21316: Repeated grouping sets are merged.
select k, count(*) as n from silver.t group by grouping sets ((k), (k), ());

-- apache/datafusion#22441: A nested `is true` turns an outer join into an inner one.
select t.id from silver.t t left join silver.u u on t.k = u.k where ((u.w > 10) is true) = false;

-- apache/datafusion#22249: A recursive query loses a column that only its recursive part reads.
with recursive r as (select 1 as step, 5 as n union all select step + 1, n * 2 from r where step < 4) select n from r;

-- apache/datafusion#25956: The recursive part of a query is cast to the first part's type without a word.
-- may be refused
-- rows: [[1], [1.5], [2], [2.5], [3]]
with recursive r as (select 1 as n union all select n + 0.5 from r where n < 3) select n from (select n from r limit 5) e;

-- apache/datafusion#23692: `is distinct from` swallows a following `or`.
select id from silver.t where b is distinct from true or id = 1;

-- apache/datafusion#23692: `is not distinct from` swallows a following `and`.
select t.id as a, u.id as b from silver.t t join silver.u u on t.k is not distinct from u.k and t.v is not distinct from u.w;

-- apache/datafusion#22247: `^` is exclusive or, where other engines raise to a power.
-- may be refused
select id ^ 2 as n from silver.u;

-- Fixed in DataFusion 56: Reordering a chain of inner joins drops a key that reads two tables.
select a.id as a, b.id as b, c.id as c from silver.t a join silver.u b on a.id < b.id
join silver.u c on c.k = a.k and c.id = b.id - a.id;

-- apache/datafusion#24686: Layers of `with` that each recode a column are merged into one.
with a as (select id, case when k > 1 then k % 3 else 5 end as k from silver.t),
b as (select id, case when k > 1 then k % 3 else 5 end as k from a a),
c as (select id, case when k > 1 then k % 3 else 5 end as k from b a)
select id, k from c;

-- apache/datafusion#24686: Layers with no alias that each double a column are merged into one.
select w * 2 as w from (select w * 2 as w from (select w from (select w + 0 as w from silver.u)));

-- apache/datafusion#26557: A union whose first input is empty fails where the other names its columns differently.
select * from (select id, k from silver.t where false union all select w, id from silver.u) e where k > 2;

-- apache/datafusion#14118: `*` leaves out a column because of a `using` in a subquery.
select * from (select t.id + 10 as id, t.v from silver.t t join silver.u u using (id)) u;

-- apache/datafusion#10413: An expression is read from a column that has its text as a name.
select id + k as x from (select id, k, 0 as "id + k" from silver.u);
