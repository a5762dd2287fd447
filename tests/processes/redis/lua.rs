//! Lua's libraries, RESP3 in scripts and the `#!lua` line: compared with Valkey, and at their limits.

use covey_tests::processes::{Answer, Frame, Processes, Redis};
use fastrand::Rng;

use super::talk::Talk;
use super::valkey::Pair;
use crate::COVEY;

type Words = Vec<Vec<u8>>;

impl Pair {
    #[track_caller]
    fn compare_each(&mut self, commands: impl IntoIterator<Item = Words>) {
        let mut differences = Vec::new();
        for words in commands {
            let [ours, theirs] = [&mut self.covey, &mut self.valkey].map(|redis| {
                redis.send(&Redis::encode(&words)).unwrap();
                show(&redis.receive().unwrap())
            });
            if ours != theirs {
                let sent = Vec::from_iter(words.iter().map(|it| it.escape_ascii().to_string()));
                differences.push(format!("{}\n Covey: {ours}\nValkey: {theirs}", sent.join(" ")));
            }
        }
        let first = &differences[..differences.len().min(20)];
        assert!(first.is_empty(), "{} differ:\n{}", differences.len(), first.join("\n"));
    }

    /// Runs each line as a script, in both protocols.
    #[track_caller]
    fn compare_lines(&mut self, scripts: &str) {
        for protocol in ["HELLO 2", "HELLO 3"] {
            self.covey.pipeline(&[protocol, "FLUSHALL"]);
            self.valkey.pipeline(&[protocol, "FLUSHALL"]);
            self.compare_each(scripts.trim().lines().map(|script| eval(script.trim(), &[])));
        }
    }
}

/// A reply with its types, and without the place of an error, which Covey does not always name.
fn show(frame: &Frame) -> String {
    match frame {
        Frame::Nil(marker) => format!("{marker}nil"),
        Frame::Word(marker, text) => {
            let text = text.escape_ascii().to_string().replace("user_script:1: ", "");
            format!("{marker}{}", text.split(" script: ").next().unwrap())
        }
        Frame::List(marker, items) => {
            format!("{marker}[{}]", Vec::from_iter(items.iter().map(show)).join(", "))
        }
    }
}

fn words(words: &[&str]) -> Words {
    words.iter().map(|&word| word.into()).collect()
}

fn eval(script: &str, args: &[&[u8]]) -> Words {
    words(&["EVAL", script, "1", "k"]).into_iter().chain(args.iter().map(|&it| it.into())).collect()
}

/// Joins fewer than `most` of the pieces that `|` separates.
fn draw(rng: &mut Rng, pieces: &[u8], most: usize) -> Vec<u8> {
    let pieces = Vec::from_iter(pieces.split(|&byte| byte == b'|'));
    (0..rng.usize(..most)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect()
}

/// Defines `show`, which spells values exactly, with each table's keys in order.
const SHOW: &str = "local function show(...) local all = {} \
    for i = 1, select('#', ...) do local it = select(i, ...) \
        if type(it) == 'table' then local parts = {} \
            for key, value in pairs(it) do parts[#parts + 1] = show(key, value) end \
            table.sort(parts) all[i] = '{' .. table.concat(parts, ';') .. '}' \
        elseif type(it) == 'number' then all[i] = it ~= it and 'nan' or ('%.17g'):format(it) \
        else all[i] = type(it) == 'string' and '<' .. it .. '>' or type(it) == 'userdata' and 'null' or tostring(it) end \
    end return table.concat(all, ',') end ";

#[test]
fn numbers_give_the_bits_and_the_spelling_that_they_give_in_valkey() {
    let Some(mut pair) = Pair::start(1) else { return };
    pair.compare_lines(
        "return bit.band()
         return bit.bor(1, 'x')
         return bit.tohex(1, nil)
         return {bit.tobit(2^53), bit.tobit(2.5), bit.tobit('0x10'), bit.tobit(1/0), bit.tohex(255, -2^31)}
         local r = {} for i, n in ipairs{1e15, 1e17, 2^62, 2^63, -2^63, 2^62 + 2048, 1e19, 1e25, 0.1, 1e-6, 1e-7, 1/3, -1/(1/0), 1/0, -1/0, 0/0, -(0/0), 1.5e300, 12345.678901234} do r[i] = redis.call('ECHO', n) end return r
         math.randomseed(7) return {math.random(1e6), math.random(-5, 5), tostring(math.random())}
         math.randomseed(-1) return {math.random(1e9), math.random(1e9)}
         return math.random(0)
         return math.random(2, 1)
         return math.random(1, 2, 3)
         local start = os.clock() while os.clock() - start < 0.01 do end return type(start)",
    );
    let script = "local a, b = tonumber(ARGV[1]), tonumber(ARGV[2]) \
        local json = cjson.new() json.encode_number_precision(b % 14 + 1) \
        local r = {bit.tohex(a), bit.tohex(a, b % 20 - 10), cjson.encode(a), json.encode{[a] = a}, \
            cmsgpack.pack(a), struct.pack('fdlLiIhHbB', a, a, a, a, a, a, a, a, a, a)} \
        for name in ('tobit bnot bswap band bor bxor lshift rshift arshift rol ror'):gmatch('%a+') \
            do r[#r + 1] = bit[name](a, b) end \
        return r";
    let mut rng = Rng::with_seed(1);
    pair.compare_each((0..2000).map(|_| {
        let digits = rng.i64(..) >> rng.u32(..64);
        let a = format!("{digits}e{}", if rng.bool() { 0 } else { rng.i32(-25..5) });
        eval(script, &[a.as_bytes(), rng.i32(..).to_string().as_bytes()])
    }));
}

#[test]
fn struct_packs_the_bytes_that_valkey_packs() {
    let Some(mut pair) = Pair::start(1) else { return };
    pair.compare_lines(
        r"local s = struct.pack('dLc0', 1700000000123.5, 3, 'a\0\255') return {s, struct.unpack('dLc0', s)}
          local s = struct.pack('Lc0Lc0', 1, 'k', 0, '') return {s, struct.unpack('Lc0Lc0', s)}
          local s = struct.pack('Bc0I', 2, 'id', '4000000000') return {s, struct.unpack('Bc0I', s)}
          local s = struct.pack('fI', 0.1, 5) return {s, tostring((struct.unpack('fI', s)))}
          local s = struct.pack('iLc0', -1, 4, 12.5) return {s, struct.unpack('iLc0', s)}
          return {struct.pack('>i12', -2), struct.pack('!bi16', 1, 1), struct.pack('s', 'a\0b'), struct.pack('L', 0/0)}
          return {struct.unpack('c1c0', '2abc')}
          return {struct.unpack('', 'a', 5)}
          return #{struct.unpack(('c1'):rep(7500), ('a'):rep(7500))}
          return struct.unpack(('c1'):rep(9000), ('a'):rep(9000))
          return struct.unpack('b', 'a', 0)
          return struct.unpack('b', 'a', -1)
          return struct.unpack('bc0', '\255abc')
          return struct.unpack('dc0', struct.pack('d', 2^62))
          return struct.pack('i33', 1)
          return struct.pack('!3')
          return struct.pack('q', 1)
          return struct.pack('i', {})
          return struct.pack('c99999999999', 'a')
          return {(pcall(struct.pack, 'i')), (pcall(struct.pack, 'c3', 'a'))}",
    );
    let scripts = [
        "return struct.size(ARGV[1])",
        "return struct.pack(ARGV[1], 1234, -2000, 70000.5, '3000', 2^40, -2^33, 1000, 2000)",
        &format!("{SHOW} return show(struct.unpack(ARGV[1], ARGV[2], #ARGV[2] % 2 + 1))"),
    ];
    let options = b"b|B|h|H|l|L|T|i|I|i3|I5|i8|f|d|c|c2|c0|s|x| |<|>|!|!2|!4";
    let mut rng = Rng::with_seed(2);
    pair.compare_each((0..3000).map(|nth| {
        let data = draw(&mut rng, b"\0|\0\0\0|\x01|\x02|3|\x7f|\x80|\xff", 40);
        eval(scripts[nth % 3], &[&draw(&mut rng, options, 7), &data])
    }));
}

#[test]
fn cmsgpack_reads_and_writes_what_valkey_does() {
    let Some(mut pair) = Pair::start(1) else { return };
    pair.compare_lines(
        r"return cmsgpack.pack()
          return cmsgpack.pack(nil, true, false, {}, type, cjson.null, 2^63, -2^63, 1/0, 0/0, -1/(1/0))
          return cmsgpack.pack({1, {2, 'a'}}, {[1] = 1, [3] = 2}, {[0] = 1}, {[1.5] = 1}, {a = {b = 1}})
          local r = {} for i, n in ipairs{15, 16, 31, 32, 255, 256, 65535, 65536} do local list, map = {}, {} for j = 1, n do list[j], map[-j] = j, j end local s = cmsgpack.pack(('a'):rep(n), list) local a, b, c = cmsgpack.unpack(s .. cmsgpack.pack(map)) r[i] = {redis.sha1hex(s), #a, #b, c[-n]} end return r
          local t = {} t[1] = t return cmsgpack.pack(t)
          local t = {} t.a = t return cmsgpack.pack(t)
          return #{cmsgpack.unpack(('\161a'):rep(7500))}
          return cmsgpack.unpack(('\161a'):rep(9000))
          return type(cmsgpack.unpack(('\145'):rep(1000) .. '\1'))
          return cmsgpack.unpack('\221\255\255\255\255\1')
          return cmsgpack.unpack('\219\255\255\255\255a')
          return {cmsgpack.unpack_one('\1\2', 2)}
          return cmsgpack.unpack_one('\1\2', 5)
          return (pcall(cmsgpack.unpack_limit, '\1\2', -1))",
    );
    let scripts =
        ["unpack(ARGV[1])", "unpack_one(ARGV[1])", "unpack_limit(ARGV[1], #ARGV[1] % 3, 1)"]
            .map(|call| format!("{SHOW} return show(cmsgpack.{call})"));
    let pieces = b"\0|\x01|\x02|\0\0\0|\x7f|\xff|\xe0|\x80|\x81\x01|\x82|\x90|\x92|\xa0|\xa2|\xc0|\xc1|\xc2|\
        \xc3|\xc4|\xca|\xcb|\xcc|\xcd|\xce|\xcf|\xd0|\xd1|\xd2|\xd3|\xd4|\xd9\x01|\xda\0|\xdc\0|\xde\0";
    let mut rng = Rng::with_seed(3);
    pair.compare_each((0..3000).map(|nth| eval(&scripts[nth % 3], &[&draw(&mut rng, pieces, 9)])));
}

#[test]
fn cjson_reads_and_writes_what_valkey_does() {
    let Some(mut pair) = Pair::start(1) else { return };
    pair.compare_lines(
        r#"return {cjson._NAME, cjson._VERSION, cjson.new().null == cjson.null}
           return {{cjson.encode_sparse_array()}, cjson.encode_max_depth(), cjson.decode_max_depth(), cjson.encode_number_precision(), cjson.encode_keep_buffer(), cjson.encode_invalid_numbers(), cjson.decode_invalid_numbers()}
           return cjson.encode{1e15, 1e14, 123456789012345, 99999999999999.9, 2^53, 1/3, 1e-4, 1e-5, -1/(1/0)}
           local all = {} for i = 0, 255 do all[i + 1] = string.char(i) end local s = cjson.encode(table.concat(all)) return {s, cjson.decode(s)}
           return {cjson.encode{[2^31] = 1}, cjson.encode{[0] = 1}, cjson.encode{[10] = 1}, cjson.encode(nil), cjson.decode(12)}
           return cjson.encode{[11] = 1}
           return cjson.encode{[true] = 1}
           return cjson.encode(0/0)
           return cjson.encode(type)
           return cjson.encode()
           return cjson.decode(1, 2)
           return cjson.decode({})
           local c = cjson.new() return {{c.encode_sparse_array(true, nil, 3)}, c.encode{[4] = 1}, c.encode{[3] = 1}, cjson.encode{[4] = 1}}
           local c = cjson.new() c.encode_sparse_array('off', 0) return c.encode{[20] = 1}
           local c = cjson.new() return {c.encode_invalid_numbers(true), c.encode{0/0, 1/0, -1/0}, c.encode_invalid_numbers('null'), c.encode{1/0}}
           local c = cjson.new() c.encode_max_depth(2) return {c.encode{{}}, pcall(c.encode, {{{}}})}
           local c = cjson.new() c.decode_max_depth(2) return {c.decode('[[1]]'), pcall(c.decode, '[[ {}]]')}
           return cjson.encode(cjson.decode(('[{"a":'):rep(500) .. 1 .. ('}]'):rep(500)))
           return cjson.decode(('['):rep(1001))
           local t = {} t.a = t return cjson.encode(t)
           return cjson.encode_number_precision(15)
           return cjson.encode_max_depth(1, 2)
           return cjson.decode_invalid_numbers('null')"#,
    );
    let script = format!(
        "{SHOW} local json = cjson.new() json.decode_invalid_numbers(#ARGV[1] % 2 == 0) \
         return show(json.decode(ARGV[1]))"
    );
    let kinds: [(&str, &[u8], &str); 3] = [
        ("", b"[|]|[]|{|}|{\"a\":|\"b\"|:|,|1|true|false|null|nul| |\n|\x0c|\0|\"", ""),
        ("[", b"0|1|9|-|+|.|e|E|0x|f|p|inf|Infinity|NaN|(|)|,", "]"),
        ("\"", b"a|\xff|\t|\0|\\|\\n|\\/|\\\"|\\u|00e9|\\ud83d|\\ude00|\\u0000|\\uFFFF", "\""),
    ];
    let mut rng = Rng::with_seed(4);
    pair.compare_each((0..6000).map(|nth| {
        let (start, pieces, end) = kinds[nth % 3];
        eval(&script, &[&[start.as_bytes(), &draw(&mut rng, pieces, 6), end.as_bytes()].concat()])
    }));
}

#[test]
fn the_redis_table_and_resp3_work_as_in_valkey() {
    let Some(mut pair) = Pair::start(3) else { return };
    pair.compare_lines(
        r"local r = {} for name in ('LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REPL_NONE REPL_AOF REPL_SLAVE REPL_REPLICA REPL_ALL REDIS_VERSION REDIS_VERSION_NUM'):gmatch('%S+') do r[#r + 1] = server[name] end return r
          return {redis.replicate_commands(), redis.breakpoint(), {redis.debug('a')}, {redis.set_repl(redis.REPL_ALL)}, {redis.log(0, {}, 'a')}}
          return redis.log(1)
          return redis.log('a', 'b')
          return redis.log(4, 'b')
          return redis.set_repl()
          return redis.set_repl(4)
          return redis.setresp()
          return {pcall(redis.setresp, 4)}
          return {redis.acl_check_cmd('get', 'a'), redis.acl_check_cmd('SET')}
          return redis.acl_check_cmd()
          return redis.acl_check_cmd('nosuch')
          return redis.acl_check_cmd('get', {})
          return {redis.sha1hex(1), redis.sha1hex({}), pcall(redis.sha1hex)}
          return {redis.status_reply(1), redis.error_reply(), redis.error_reply(''), redis.error_reply('-A \r\nb\n'), {ok = 'a\0b'}}
          return {{pcall(error, {err = 'A b'})}, {pcall(error, {1})}, {xpcall(redis.call, function(e) return e.err end)}}
          return {true, false, {double = 1.5}, {double = 3}, {double = -1/0}, {double = 0/0}, {double = '1'}, {big_number = '12\r\n3'}}
          return {{verbatim_string = {format = 'markdown', string = 'a\255'}}, {verbatim_string = {format = 'm', string = ''}}, {verbatim_string = {format = 'txt'}}}
          return {{map = {a = {set = {b = false}}}}, {map = {}}, {map = 1, 2}, {map = {}, double = 2}, {set = {}, map = {}}}
          redis.setresp(3) return {true, false, {map = {[true] = false}}}
          return {true, false, redis.call('GET', 'missing') == false}
          redis.setresp(3) return {redis.call('GET', 'missing') == nil, redis.call('HSET', KEYS[1], 'f', 'v')}
          redis.setresp(3) local all = redis.call('HGETALL', KEYS[1]) return {all, all.map.f}
          redis.setresp(3) local r = redis.call('HMGET', KEYS[1], 'x', 'f') return {r[1] == nil, r[2], r}
          redis.setresp(3) return {redis.call('HRANDFIELD', KEYS[1], 1, 'WITHVALUES'), redis.pcall('GET', KEYS[1])}
          redis.setresp(3) redis.setresp(2) return {redis.call('HGETALL', KEYS[1]), false}",
    );
}

#[test]
fn a_shebang_is_read_as_valkey_reads_it() {
    let Some(mut pair) = Pair::start(3) else { return };
    let lines = "#!lua|#!LUA|#!|#! lua|#!js|#!js a|#!lua name=a|#!lua flags=|#!lua flags=x|\
        #!lua flags=no-writes|#!lua flags=no-writes,|#!lua flags=NO-WRITES|#!lua \"a|#lua|\
        #!lua flags='no-writes'|#!lua  flags=no-writes flags=allow-oom\r|\
        #!lua flags=allow-stale,no-cluster,allow-cross-slot-keys";
    let bodies = [
        "",
        "\nreturn redis.call('INCR', KEYS[1])",
        "\nreturn {redis.pcall('DEL', 'other'), redis.call('GET', KEYS[1])}",
        "\n\nerror('on line 3')",
        "\nreturn (",
    ];
    for script in lines.split('|').flat_map(|line| bodies.map(|body| format!("{line}{body}"))) {
        let sha = pair.valkey.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", &script]);
        let Ok(Answer::Value(sha)) = sha else { panic!("{sha:?}") };
        let sha = str::from_utf8(&sha).unwrap();
        pair.compare_each([
            words(&["SCRIPT", "LOAD", &script]),
            words(&["EVALSHA", sha, "1", "a"]),
            words(&["EVALSHA_RO", sha, "1", "b"]),
            words(&["EVAL", &script, "1", "c"]),
            words(&["EVAL_RO", &script, "1", "d"]),
            words(&["MULTI"]),
            words(&["EVAL", &script, "1", "e"]),
            words(&["EXEC"]),
        ]);
    }
}

fn run(redis: &mut Redis, script: &str) -> String {
    redis.send(&Redis::encode(&eval(script, &[]))).unwrap();
    redis.receive().unwrap().to_string()
}

#[test]
fn a_script_leaves_no_setting_behind() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    let script = "local before = {cjson.encode(1/3), redis.call('GET', 'k') == false, math.random(2^30)} \
                  cjson.encode_number_precision(2) redis.setresp(3) math.randomseed(1) \
                  before[4] = cjson.encode(1/3) return before";
    let mut replies = Vec::from_iter((0..20).map(|_| run(&mut redis, script)));
    assert!(replies.iter().all(|it| it.starts_with("[0.33333333333333, 1, ")), "{replies:?}");
    assert!(replies.iter().all(|it| it.ends_with(", 0.33]")), "{replies:?}");
    replies.dedup();
    assert_eq!(replies.len(), 20, "the seed was kept");
    for library in ["bit", "struct", "cmsgpack", "cjson", "math", "os"] {
        let reply = run(&mut redis, &format!("{library}.leak = 1"));
        assert!(reply.starts_with("ERR Attempt to modify a readonly table"), "{reply}");
    }
    assert_eq!(run(&mut redis, "return os.execute or os.getenv or os.remove or os.exit"), "nil");
}

#[test]
fn the_libraries_keep_to_a_script_s_limits() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    // Which limit comes first depends on the machine.
    let either = "ERR the script";
    let (time, memory) = ("ERR the script ran for more than", "ERR the script needed more than");
    let cases = [
        (
            "local s, t = ('x'):rep(1e6), {} for i = 1, 999 do t[i] = s end pcall(struct.pack, ('s'):rep(999), unpack(t))",
            memory,
        ),
        ("local f = (' '):rep(2e7) while true do pcall(struct.size, f) end", time),
        ("local t = {('x'):rep(1e6)} t[2], t[3] = t, t pcall(cmsgpack.pack, t)", memory),
        ("local t = {} for i = 1, 99 do t[i] = t end pcall(cmsgpack.pack, t)", either),
        (r"pcall(cmsgpack.unpack, '\221\255\255\255\255' .. ('\144'):rep(1e7))", either),
        (r"cmsgpack.unpack(('\145'):rep(1e6))", "ERR Too many nested"),
        ("cjson.encode_sparse_array(false, 0) pcall(cjson.encode, {[2^31 - 1] = 1})", either),
        (r"pcall(cjson.encode, ('\0'):rep(2e7))", either),
        ("pcall(cjson.decode, '[' .. ('{},'):rep(5e6))", either),
        ("local t = {} while true do t[#t + 1] = cjson.new() end", either),
        ("cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e6))", "ERR Found too many nested"),
        (
            "cjson.encode_max_depth(1e9) local t = {} t.a = t cjson.encode(t)",
            "ERR Cannot serialise",
        ),
        ("local t = {} t.map = {[t] = t} return t", "ERR the script's result is too large"),
        ("local t = {} t.set = {[t] = 1} return t", "ERR the script's result is too large"),
        (
            "local t = {big_number = ('1'):rep(1e6)} for i = 1, 40 do t = {t, t} end return t",
            either,
        ),
        (
            "local t = {} for i = 1, 2e5 do t[-i] = 1 end for i = 1, 2e5 do t[-i] = nil end t = {set = t} for i = 1, 40 do t = {t, t} end return t",
            time,
        ),
    ];
    for (script, refusal) in cases {
        let reply = run(&mut redis, script);
        assert!(reply.starts_with(refusal), "{script}: {reply}");
    }
    // The deepest data, at every depth of calls that Lua allows.
    let deepest = r#"local json, packed = ('{"a":'):rep(1000) .. 1 .. ('}'):rep(1000), ('\145'):rep(1000) .. 1
        local function dive()
            if pcall(dive) then return end
            cjson.encode(cjson.decode(json)) cmsgpack.unpack(packed)
        end
        dive() return 1"#;
    assert_eq!(run(&mut redis, deepest), "1");
}

#[test]
fn the_libraries_fail_cleanly_when_a_call_has_the_most_arguments() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    let calls = [
        r"cmsgpack.unpack('\145\145\129\161a\145\145\161b', unpack(t))",
        "cmsgpack.pack({{{a = {{'b'}}}}}, unpack(t))",
        "struct.unpack('c1c1c1c1', 'abcd', 1, unpack(t))",
        "struct.pack('ss', 1, 2, unpack(t))",
        "cjson.new(unpack(t))",
        "redis.call('HMGET', 'h', unpack(t))",
    ];
    for (call, count) in calls.iter().flat_map(|call| (7780..8001).map(move |it| (call, it))) {
        let script = format!("local t = {{}} for i = 1, ARGV[1] do t[i] = 'a' end {call} return 1");
        redis.send(&Redis::encode(&eval(&script, &[count.to_string().as_bytes()]))).unwrap();
        let reply = redis.receive().unwrap().to_string();
        let is_refusal = reply.contains("Lua stack") || reply.contains("too many");
        assert!(reply == "1" || is_refusal, "{call} with {count}: {reply}");
    }
    let wrapped = "local t = {} for i = 1, 3900 do t[i] = 'a' end return pcall(type, unpack(t))";
    assert_eq!(run(&mut redis, wrapped), "1");
}
