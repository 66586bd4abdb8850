-- apache/datafusion#24960: `exists` of an aggregate with no groups is false where nothing matches.
-- may be refused
select id from silver.t t where exists (select max(w) from silver.u u where u.k = t.k);

-- apache/datafusion#24960: A `having` that accepts no rows loses the outer rows with no match.
-- may be refused
select id from silver.t t where exists (select 1 from silver.u u where u.k = t.k having count(*) < 2);

-- apache/datafusion#26677: `in` misses a correlated count of 0.
-- may be refused
select id from silver.t t where 0 in (select count(*) from silver.u u where u.k = t.k);

-- apache/datafusion#22317: A correlated aggregate that counts gives null where nothing matches.
-- may be refused
-- duckdb: select id, (select count(w) from silver.u u where u.k = t.k) from silver.t t
select id, (select regr_count(w, w) from silver.u u where u.k = t.k) as n from silver.t t;

-- apache/datafusion#26508: An aggregate of a correlated count sees no row where nothing matches.
-- may be refused
select id, (select max(n) from (select count(*) as n from silver.u u where u.k = t.k) c) as n from silver.t t;

-- apache/datafusion#25283: `exists` ignores an `offset`.
-- may be refused
select id from silver.t t where exists (select 1 from silver.u u where u.k = t.k offset 1);

-- apache/datafusion#25284: `exists` drops the limit of a table that its correlated part is joined to.
-- may be refused
select id from silver.t t where exists (
  select 1 from (select k, w from silver.u u where u.k = t.k) a
  join (select w from silver.u order by id limit 1) b on a.w = b.w
);

-- apache/datafusion#26629: `exists` drops a limit that a filter reads.
-- may be refused
select id from silver.t t
where exists (select 1 from (select k from silver.u u where u.k = t.k limit 1) a having count(*) > 1);

-- apache/datafusion#25507: A correlated filter is lifted from the padded side of an outer join.
-- may be refused
select id from silver.t t where exists (
  select 1 from silver.u a left join (select id, k from silver.u u where u.k = t.k) b on a.id = b.id where b.id is null
);

-- apache/datafusion#25519: A correlated filter under a rollup loses the total.
-- may be refused
-- duckdb: select id from silver.t
select id from silver.t t where exists (select u.w from silver.u u where u.k = t.k group by rollup (u.w));

-- apache/datafusion#26013: A correlated filter is lifted above a window.
-- may be refused
select id from silver.t t where exists (
  select 1 from (select k, row_number() over (order by u.id) as place from silver.u u where u.k = t.k) r where place = 1
);

-- apache/datafusion#25838: A correlated filter is lifted above `distinct on`.
-- may be refused
select id from silver.t t where exists (select distinct on (w) id from silver.u u where u.k = t.k + 2 order by w, id);

-- apache/datafusion#25838: A correlated filter is lifted from one input of a union.
-- may be refused
select id from silver.t t
where exists (select id from silver.u u where u.k = t.k union all select id from silver.u where id = 6);

-- apache/datafusion#25808: A correlated inequality under `distinct` repeats rows.
-- may be refused
select t.id, l.w from silver.t t cross join lateral (select distinct w from silver.u u where u.id > t.id - 1) l;

-- apache/datafusion#25808: A correlated inequality splits the groups of a subquery.
-- may be refused
select id from silver.t t where exists (select 1 from silver.u u where u.id >= t.id group by u.k having count(*) > 1);

-- apache/datafusion#26014: A correlation through a cast that merges values repeats the outer row.
-- may be refused
select id, (select count(*) from silver.t i where cast(i.d as decimal(8, 2)) = o.id + 0.25) as n from silver.u o;

-- apache/datafusion#25258: `any` over the same table with no alias compares a column with itself.
select id from silver.u where w > any (select w from silver.u);

-- apache/datafusion#25258: `all` over the same table with no alias compares a column with itself.
select id from silver.u where id >= all (select id from silver.u);

-- apache/datafusion#24363: A correlated subquery with its own `with` fails to plan.
-- may be refused
select id, (with m as (select k, w from silver.u u where u.k = t.k) select max(w) from m) as top from silver.t t;

-- apache/datafusion#26551: A correlated filter above an alias loses its column.
select id from silver.t t where exists (select 1 from (select k, w from silver.u) a where a.k = t.k and a.w > 10);

-- apache/datafusion#24516: A scalar subquery with no row is taken as never null.
select id, (select id from silver.u where id > 50) is null as x, (select id from silver.u where id > 60) as y from silver.u;

-- apache/datafusion#25340: A constant `not in` a subquery ignores its nulls.
select id from silver.t where 8 not in (select k from silver.u);

-- apache/datafusion#25347: A correlated `not in` ignores the subquery's nulls.
select id from silver.t t where 15 not in (select w from silver.u u where u.k = t.k);

-- apache/datafusion#25336: A `not in` with a correlated inequality heeds nulls that the inequality rejects.
select id from silver.t t where v not in (select w from silver.u u where u.id > t.id + 1);

-- apache/datafusion#25480: A `not in` that is correlated on its own column loses the correlation.
select id from silver.t t where k not in (select u.k from silver.u u where u.k = t.k);

-- apache/datafusion#25473: A null constant is `not in` a column that has no nulls.
select id from silver.t where cast(null as bigint) not in (select id from silver.u);

-- apache/datafusion#25474: An expression that makes nulls is `not in` a column that has none.
select id from silver.t where nullif(id, 8) not in (select id from silver.u);

-- apache/datafusion#25560: An `in` whose null can be seen gives false.
select id from silver.t where (k in (select k from silver.u)) is null;

-- apache/datafusion#25560: A `not in` under `or` ignores nulls.
select id from silver.t where id = 1 or k not in (select k from silver.u);

-- apache/datafusion#25076: A `not in` gives rows though another partition holds a null.
select id from silver.t where -id not in (select nullif(id, 59999) from silver.big);
