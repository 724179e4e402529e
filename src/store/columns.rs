//! Lets queries decode columns straight into Terrace's own types, as in `SELECT report AS "report: _"`.
//!
//! The JSON types listed here are stored formats, so a change of their shape needs a migration.

use sqlx::{
    Decode, Postgres, Type,
    error::BoxDynError,
    postgres::{PgTypeInfo, PgValueRef},
    types::Json,
};

use super::{
    changes::CachedFacts, check_runs::Written, history::ChangeLabel, notifications::Message, publishing::Pace,
};
use crate::{
    common::ids::{Oid, Person},
    policy::{Action, Change, ChangeKey, Checks, CommandComment, LayerRecord, RepoState, Report},
    run::{Counts, Outcome, PlanSummary, RunSpec, StateLock},
};

macro_rules! stored_as_json {
    ($($name:ty,)*) => {$(
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <Json<Self> as Type<Postgres>>::type_info()
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                Ok(<Json<Self> as Decode<Postgres>>::decode(value)?.0)
            }
        }
    )*};
}

macro_rules! stored_as_text {
    ($($name:ty,)*) => {$(
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <String as Type<Postgres>>::type_info()
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                Ok(<String as Decode<Postgres>>::decode(value)?.try_into()?)
            }
        }
    )*};
}

stored_as_text! {
    ChangeKey,
    Oid,
}

stored_as_json! {
    Action,
    CachedFacts,
    Change,
    ChangeLabel,
    Checks,
    Counts,
    LayerRecord,
    Message,
    Outcome,
    Pace,
    Person,
    PlanSummary,
    Report,
    RunSpec,
    CommandComment,
    RepoState,
    StateLock,
    Written,
}
