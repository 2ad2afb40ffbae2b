//! The pages in docs/reference are made from the programs. `WRITE_REFERENCE=1` writes them anew.

use std::collections::BTreeSet;

use crate::interfaces::roles::ROUTES;
use crate::support::process::{EVENHAND, SCHEDULER, WORKER, command};
use crate::support::*;

fn assert_current(name: &str, text: &str) {
    let path = format!("{ROOT}/docs/reference/{name}.md");
    let text =
        format!("<!-- Made by tests/operations/reference.rs. Change the code, and not this. -->\n\n{text}");
    if std::env::var_os("WRITE_REFERENCE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == text;
    assert!(is_current, "{path} is out of date; run WRITE_REFERENCE=1 scripts/test reference");
}

fn row(cells: &[&str]) -> String {
    format!(
        "| {} |\n",
        Vec::from_iter(cells.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " "))).join(" | ")
    )
}

fn table(headings: &[&str]) -> String {
    format!("\n{}|{}\n", row(headings), "---|".repeat(headings.len()))
}

fn as_code<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(" ")
}

#[tokio::test]
async fn the_list_of_routes_is_current() {
    let document = Fleet::start().await.api.get("/openapi.json").await.json;
    let (mut tags, mut rows) = (Vec::new(), Vec::new());
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let (route, tag) =
                (format!("{} {path}", method.to_uppercase()), operation["tags"][0].as_str().unwrap());
            let roles =
                ROUTES.iter().find(|(known, _)| *known == route).unwrap().1.trim_start_matches("admin ");
            let queries =
                operation["parameters"].as_array().into_iter().flatten().filter(|one| one["in"] == "query");
            let names = as_code(queries.map(|one| one["name"].as_str().unwrap()));
            tags.extend((!tags.contains(&tag)).then_some(tag));
            let summary = operation["summary"].as_str().unwrap();
            rows.push((tag, row(&[&as_code([&*route]), summary, &names, &roles.replace(' ', ", ")])));
        }
    }
    let mut text =
        "# Routes\n\n[HTTP](../http.md) has what they share, and `/openapi.json` has their bodies. \
                    An admin may use them all.\n"
            .to_owned();
    for tag in ["jobs"].into_iter().chain(tags.into_iter().filter(|tag| *tag != "jobs")) {
        text += &format!(
            "\n## {}{}\n{}",
            tag[..1].to_uppercase(),
            &tag[1..],
            table(&["Route", "", "Query", "Roles"])
        );
        text.extend(rows.iter().filter(|(own, _)| *own == tag).map(|(_, row)| &**row));
    }
    assert_current("routes", &text);
}

fn help(program: &str, words: &[&str]) -> String {
    let output = command(program, &[words, &["-h"]].concat()).env("COLUMNS", "1000").output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Each flag, and what its help says.
fn flags(help: &str) -> Vec<(&str, String)> {
    let entries = help.split("\nGlobal:").next().unwrap().split("  --").skip(1);
    let split = |entry| str::split_once(entry, "  ").unwrap_or((entry, ""));
    let first_line = |said: &str| said.trim_start().lines().next().unwrap_or_default().to_owned();
    entries.map(split).map(|(flag, said)| (flag.trim(), first_line(said))).collect()
}

fn list_commands(words: &[&str], text: &mut String) {
    let help = help(EVENHAND, words);
    let Some((_, commands)) = help.split_once("\nCommands:\n") else {
        let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
        let operands = usage.split(' ').skip(2).filter(|word| *word != "[OPTIONS]");
        let names = Vec::from_iter(
            flags(&help).iter().map(|(flag, _)| format!("--{}", flag.split(' ').next().unwrap())),
        );
        let (command, about) = (Vec::from_iter(operands).join(" "), help.lines().next().unwrap());
        return text.push_str(&row(&[
            &as_code([&*command]),
            about,
            &as_code(names.iter().map(|name| &**name)),
        ]));
    };
    for name in
        commands.lines().map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help")
    {
        list_commands(&[words, &[name]].concat(), text);
    }
}

#[test]
fn the_list_of_commands_is_current() {
    let mut text = "# Commands\n\n## evenhand\n\nEach takes `--url`, `--token` and `--json`, and its `--help` explains its flags.\n".to_owned();
    text += &table(&["Command", "", "Flags"]);
    list_commands(&[], &mut text);
    for (name, program) in [("evenhand-scheduler", SCHEDULER), ("evenhand-worker", WORKER)] {
        text += &format!("\n## {name}\n{}", table(&["Flag", ""]));
        for (flag, said) in flags(&help(program, &[])) {
            let variable = said.find(" [env: ").map(|at| &said[at..=at + said[at..].find(']').unwrap()]);
            text += &row(&[&format!("`--{flag}`"), &said.replace(variable.unwrap_or_default(), "")]);
        }
    }
    assert_current("commands", &text);
}

#[tokio::test]
async fn the_list_of_metrics_is_current() {
    let fleet = Fleet::start().await;
    // Some metrics show only when there is something to count.
    let _old = fleet.worker(&["--resource", "gpu=1"]).await;
    let _new = fleet.worker(&["--app-version", "v2", "--exec", "mail=exit 65"]).await;
    let rates = json!({"rates": {"requests": {"per_second": 9, "burst": 9}}});
    fleet.store.set_quota("mail", &change(rates), &by()).await.unwrap();
    fleet.store.set_plan("default", &change(json!({})), &by()).await.unwrap();
    fleet.store.put_schedule("acme", "often", &schedule(json!({"every_ms": 1000}))).await.unwrap();
    fleet.run(json!({"task": "mail"})).await;
    let damaged = fleet.submit(json!({"tenant": "other"})).await;
    redis::<()>(&fleet.redis.url, &["SET", &format!("{{evenhand:main}}:job:{damaged}"), "?"]).await.unwrap();
    fleet.store.doctor(false, |_, _| ()).await.unwrap();
    let rare = ["_damaged_record{", "_schedule_misses{", "_tenant_stored_bytes{", "_new_error{"];
    let mut scrape;
    eventually!({
        scrape = fleet.api.get("/metrics").await.text;
        rare.iter().all(|name| scrape.contains(name))
    });
    let mut rows = BTreeSet::new();
    for family in scrape.split("# HELP evenhand_").skip(1) {
        let [help, kind, sample] = Vec::from_iter(family.lines().take(3)).try_into().unwrap();
        let ((name, help), labels) =
            (help.split_once(' ').unwrap(), sample.split_once('{').unwrap_or_default().1);
        let labels =
            labels.split(',').filter_map(|label| Some(label.split_once('=')?.0)).filter(|name| *name != "le");
        rows.insert(row(&[&as_code([name]), kind.rsplit(' ').next().unwrap(), &as_code(labels), help]));
    }
    let opening = "# Metrics\n\nEach name begins with `evenhand_`. Outside the home cell, a series of a pool or a cell \
                   also has the label `cell`. [Monitoring](../monitoring.md#metrics) says how to scrape them.\n";
    assert_current(
        "metrics",
        &format!("{opening}{}{}", table(&["Name", "Type", "Labels", ""]), String::from_iter(rows)),
    );
}
