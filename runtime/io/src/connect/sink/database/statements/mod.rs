//! Builds the SQL of a publish in each dialect, and sends none of it. In that SQL, `t` is the target and `s` is the
//! staging table.

mod action;
mod locks;
mod names;
mod order;
mod resend;
mod rows;
mod tables;
mod tsql;

pub(super) use action::RowAction;
pub(super) use locks::{start_publish, take_lock};
pub(super) use names::{OWNERS, ROW_NUMBER, STAGING, TargetSql, VERSIONS};
pub(super) use order::{RowStatement, StatementOrders};
pub(super) use resend::{pair_rows, resend_by_key, resend_by_pairs, reset_column, unpaired_condition};
pub(super) use rows::{
    apply_actions, clear_and_insert, count_rows, delete_where, is_to_be_stored, scope_condition, staged_value,
    without_cascades,
};
pub(super) use tables::{
    create_schema, create_staging, create_table, create_table_before_key, create_temporary, drop_temporary,
    prepare_joins, refresh_statistics, staging_to_fill,
};
pub(super) use tsql::{allow_identity_values, create_trial, create_warehouse_table, equal_texts, scratch_options};
