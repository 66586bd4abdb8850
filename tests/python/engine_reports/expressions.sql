-- apache/datafusion#24246: Two disjoint `in` lists give false for null.
select id, k in (1, 2, 5, 6) and k in (3, 4, 7, 8) as x from silver.t;

-- apache/datafusion#24246: Either of two disjoint `not in` lists is taken as true for null.
select id from silver.t where k not in (1, 2, 5, 6) or k not in (3, 4, 7, 8);

-- apache/datafusion#24258: A null in a `not in` list is lost when the list is taken from another.
select id from silver.t where k in (1, 2, 3, 4) and k not in (2, 5, 6, null);

-- apache/datafusion#24952: Lists of columns are intersected as if different names had different values.
select id from silver.t where k in (id, 20, 21, 22) and k in (1, 2, 3, 4);

-- apache/datafusion#26083: A `case` in an `in` list is taken as a constant.
select id from silver.t where k in (case when b then 1 else 3 end, case when id > 8 then 7 end, 21, 22, 23);

-- apache/datafusion#24246: `array_has` of a list with a null gives null for a value that is absent.
select id, array_has([k, 1], 2) as x from silver.t;

-- apache/datafusion#24248: The exclusive or of a null with itself is 0.
-- may be refused
-- duckdb: select id, xor(k, k) from silver.t
select id, k xor k as x from silver.t;

-- apache/datafusion#24379: A pattern that matches anything gives false for null.
select id, s ~ '.*' as x from silver.t;

-- apache/datafusion#24379: The negation of a pattern that matches anything keeps nulls.
-- duckdb: select id from silver.t where false
select id from silver.t where not regexp_like(s, '.*');

-- apache/datafusion#22726: An anchored pattern that ignores case becomes an equality.
-- duckdb: select id from silver.t where s = 'ash'
select id from silver.t where s ~* '^ASH$';

-- apache/datafusion#25143: A `case` that gives a boolean computes the branch that it guards.
select id, case when id <> 1 then 60 % (id - 1) = 0 else false end as x from silver.t;

-- apache/datafusion#25961: The remainder of a decimal by 1 is taken as 0.
select id, d % 1 as x from silver.t;

-- apache/datafusion#24668: Negation is simplified as if it flipped bits.
select id, (-id) & id as a, (-id) | id as b, -(id | 2) as c from silver.t;

-- apache/datafusion#25138: A power of a logarithm is taken as the argument, even with base 1.
-- rows: [[1]]
select power(cast(id as double), log(cast(id as double), cast(id as double) + 0)) as x from silver.t where id = 1;

-- apache/datafusion#25138: The logarithm of a power that overflows is taken as the exponent.
-- rows: [[false]]
select log(cast(2 as double), power(cast(2 as double), cast(id * 1000 as double))) < 10000 as x from silver.t where id = 9;

-- apache/datafusion#24246: The identities of `log` and `power` lose a null.
select log(f, 1) as a, power(f, 0) as b, log(f, f) as c from silver.t where id = 6;

-- apache/datafusion#23676: `log` narrows its base to the type of its value.
select log(cast(1.0000001 as double), cast(id as real)) > 6900000 as x from silver.t where id = 2;

-- apache/datafusion#23095: A cast to fewer places is dropped from a comparison.
select id from silver.t where cast(d as decimal(8, 2)) = 1.25;

-- apache/datafusion#24702: A narrowing `try_cast` is dropped from a comparison.
select id, try_cast(v as tinyint) > 15 as x from silver.t where try_cast(v as tinyint) > 15 or id < 3;

-- apache/datafusion#22142: A cast to text is dropped from a comparison.
select id from silver.t where cast(id as varchar) = '03' or cast(v as varchar) > '4';

-- apache/datafusion#22142: A cast to a date is dropped from a comparison.
select id from silver.t where cast(seen as date) = date '2024-01-06';

-- apache/datafusion#25140: A comparison with a year beyond the type's range gives null.
select id from silver.t where extract(year from seen) < 9999 and extract(year from day) <> 300000;

-- apache/datafusion#24703: `ceil` and `floor` of a decimal overflow its precision.
select ceil(cast(d as decimal(4, 3))) as a, floor(cast(-d as decimal(4, 3))) as b from silver.t where id = 3;

-- apache/datafusion#25966: Two sums of a decimal plus a constant fail to plan.
select sum(d + 1.5) as a, sum(d + 2.25) as b from silver.t;

-- apache/datafusion#25964: `ifnull` turns a decimal into a float.
select cast(ifnull(d * 1000000000000000 + 0.001, 0) as varchar) as x from silver.t where id = 1;

-- apache/datafusion#25964: `ifnull` turns a date into text.
select id, ifnull(day, date '2000-01-01') < date '2024-02-01' as x from silver.t;

-- apache/datafusion#26498: The type of `nvl2` depends on the value that it only tests.
-- duckdb: select id, if(s is null, 0, id) from silver.t
select id, nvl2(s, id, 0) as x from silver.t;

-- apache/datafusion#22826: A long `in` list tells the two zeros apart.
select id from silver.t where f in (0, 11, 12, 13, 14);

-- apache/datafusion#22826: Windows tell the two zeros apart.
select id, count(*) over (partition by f) as n, rank() over (order by f) as place from silver.t;

-- apache/datafusion#22826: Distinct counts tell the two zeros apart.
select count(distinct f) as a, count(distinct k) as b from silver.t;

-- apache/datafusion#22826: Groups and joins tell the two zeros apart.
select count(*) as n from silver.t a join silver.t b on a.f = b.f group by a.f, a.id > 0;

-- apache/datafusion#17557: A NaN that arithmetic makes has a sign, and sorts below every number.
select x > 0 as above, x = cast('NaN' as double) as same
from (select f * cast('Infinity' as double) as x from silver.t where id = 4) s;
