//! `math.random`, whose seed belongs to one run. Lua's own is shared by the whole process.

use std::cell::Cell;
use std::rc::Rc;

use mlua::prelude::*;

use super::arguments::{Arguments, define};

/// POSIX's `lrand48`, so that a seed gives the numbers that it gives in Valkey.
#[derive(Default)]
pub(super) struct Generator(Cell<Option<u64>>);

impl Generator {
    pub(super) fn reset(&self) {
        self.0.set(None);
    }

    fn seed(&self, seed: u32) {
        self.0.set(Some(u64::from(seed) << 16 | 0x330e));
    }

    /// At least 0, and less than 1.
    fn fraction(&self) -> f64 {
        let last = self.0.get().unwrap_or_else(|| fastrand::u64(..));
        let next = last.wrapping_mul(0x5_deec_e66d).wrapping_add(11) % (1 << 48);
        self.0.set(Some(next));
        f64::from((next >> 17) as i32 % i32::MAX) / f64::from(i32::MAX)
    }
}

pub(super) fn install(lua: &Lua, math: &LuaTable, generator: &Rc<Generator>) -> LuaResult<()> {
    let (seeded, drawn) = (generator.clone(), generator.clone());
    define(lua, math, "randomseed", move |args| {
        args.integer(1).map(|seed| seeded.seed(seed as u32))
    })?;
    define(lua, math, "random", move |args| scale(drawn.fraction(), args))
}

fn scale(fraction: f64, args: &Arguments) -> LuaResult<f64> {
    let bound = |nth| args.number(nth).map(f64::trunc);
    let (low, high) = match args.len() {
        0 => return Ok(fraction),
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err(LuaError::runtime("wrong number of arguments")),
    };
    if low > high {
        return Err(args.bad(args.len(), "interval is empty"));
    }
    Ok((fraction * (high - low + 1.0)).floor() + low)
}
