-- apache/datafusion#24787: A key survives `unnest`, so a join loses rows.
select e.k from (select k, unnest(ids) as one from (select k, array_agg(id) as ids from silver.t group by k) g) e
join (select distinct k from silver.u) j on e.k = j.k;

-- apache/datafusion#24787: The unnested side of a join is taken as unique and becomes a semi join.
select u.id from silver.u u
join (select k, unnest(ids) as one from (select k, array_agg(id) as ids from silver.t group by k) g) e on e.k = u.k;

-- apache/datafusion#25892: A `distinct` after `unnest` is dropped.
select distinct k from (select k, unnest(ids) as one from (select k, array_agg(id) as ids from silver.t group by k) g) e;

-- apache/datafusion#25892: A sort after `unnest` loses its second key.
select k, one from (select k, unnest(ids) as one from (select k, array_agg(id order by id) as ids from silver.t group by k) g) e
order by k, one desc;

-- apache/datafusion#26150: An expression that takes a key's name is taken as the key.
select distinct k from (select k % 2 as k from (select k from silver.t group by k) g) e;

-- apache/datafusion#23634: A `distinct` keeps the repeated nulls of an outer join.
select distinct g.k from silver.t t left join (select k from silver.u group by k) g on t.k = g.k;

-- apache/datafusion#23918: A sort drops the keys after one that is unique but for its nulls.
select g.k, g.n from (select k, count(*) as n from silver.u group by k) g
right join silver.t t on t.id = g.n + 4 order by g.k, g.n desc;

-- apache/datafusion#26220: A grouping drops the keys after one that is unique but for its nulls.
select g.k, count(*) as members from silver.t t
left join (select k, count(*) as n from silver.u group by k) g on t.id = g.n group by g.k, g.n;

-- apache/datafusion#26721: The default frame leaves out peers where the sort key is taken as unique.
select g.k, count(*) over (order by g.k) as n from silver.t t
left join (select k from silver.u group by k) g on t.k = g.k;

-- apache/datafusion#26150: A cast of a key is taken as the key, so a `distinct` is dropped.
select distinct cast(g.seen as date) as day from (
  select cast(day as timestamp) + (seen - seen) as seen from silver.t
  union select cast(day as timestamp) + interval '1 hour' from silver.t
) g;

-- apache/datafusion#23634: A key that a join repeats is still taken as unique by `distinct`.
select distinct g.k from (select k from silver.u group by k) g join silver.t t on t.k = g.k;
