//! Node pools.

use super::*;

#[test]
fn pools_are_matched_by_id_and_then_by_name_and_get_their_ids_from_the_operator() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let uid = id(&model.made(Kind::Pool)[0]).to_owned();
        for (name, given) in [("web", ""), ("web", "pool-9999"), ("front", &uid)] {
            change(sim, json!({"nodePools": [pool(name, json!({"nodePoolID": given}))]})).await?;
            sim.settle().await;
            assert_eq!(sim.get::<ClusterConfig>("shop").unwrap().spec.node_pools[0].id, uid);
            assert_eq!(names(model), [name]);
        }
        assert_eq!((sim.count("create node pool"), sim.count("delete node pool")), (1, 0));
        Ok(())
    });
}

#[test]
fn the_count_of_an_autoscaled_pool_is_left_to_the_autoscaler() {
    simulate(async |sim, model| {
        let scaled =
            |max| json!({"nodePools": [pool("web", json!({"autoscaling": {"enable": true, "maxNodeCount": max}}))]});
        create(sim, &sample_with(scaled(9))).await?;
        model.edit(id(&model.made(Kind::Pool)[0]), |pool| pool["spec"]["initialNodeCount"] = 7.into());
        sim.advance(20 * MINUTE).await;
        assert_eq!(sim.count("update node pool"), 0);

        change(sim, scaled(12)).await?;
        sim.settle().await;
        let spec = &model.made(Kind::Pool)[0]["spec"];
        assert_eq!([&spec["initialNodeCount"], &spec["autoscaling"]["maxNodeCount"]], [7, 12]);
        Ok(())
    });
}

#[test]
fn a_pool_in_error_or_sold_out_is_reported_and_blocks_nothing() {
    for phase in ["Error", "SoldOut"] {
        simulate(async move |sim, model| {
            create(sim, &sample_with(json!({"nodePools": [pool("web", json!({})), pool("old", json!({}))]}))).await?;
            model.edit(id(&model.made(Kind::Pool)[0]), |pool| pool["status"]["phase"] = phase.into());
            change(sim, json!({"version": "v1.29", "nodePools": [pool("web", json!({})), pool("new", json!({}))]}))
                .await?;
            sim.settle().await;
            assert_eq!(status_of(sim, "shop").failure_message, format!("the node pool \"web\" is {phase}"));
            assert_eq!(names(model), ["web", "new"]);
            assert_eq!(model.made(Kind::Cluster)[0]["spec"]["version"], "v1.29");
            Ok(())
        });
    }
}

#[test]
fn an_old_pool_stays_until_its_replacement_exists() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        model.set_quota(Kind::Pool, 1);
        change(sim, json!({"nodePools": [pool("new", json!({}))]})).await?;
        fails_with(sim, "insufficient quota").await;
        sim.advance(20 * MINUTE).await;
        assert_eq!(names(model), ["web"]);
        model.set_quota(Kind::Pool, 2);
        recovers(sim).await;
        assert_eq!(names(model), ["new"]);
        Ok(())
    });
}

#[test]
fn each_pool_is_noted_just_before_it_is_created() {
    simulate(async |sim, _| {
        create(sim, &sample()).await?;
        let start = sim.story().len();
        let pools = ["web", "second", "third"].map(|name| pool(name, json!({})));
        change(sim, json!({"nodePools": pools})).await?;
        sim.settle().await;
        let story = sim.story();
        let creates = story[start..].windows(2).filter(|pair| pair[1].step.contains("create node pool"));
        assert_eq!(Vec::from_iter(creates.map(|pair| pair[0].step.contains("patch"))), [true, true]);
        Ok(())
    });
}

#[test]
fn a_renamed_pool_that_loses_its_id_is_not_made_again_while_lists_lag() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let uid = id(&model.made(Kind::Pool)[0]).to_owned();
        model.set_lag(2 * MINUTE);
        change(sim, json!({"nodePools": [pool("front", json!({"nodePoolID": uid}))]})).await?;
        sim.until("it is renamed", |_| names(model) == ["front"]).await;
        change(sim, json!({"nodePools": [pool("front", json!({}))]})).await?;
        sim.settle().await;
        assert_eq!(sim.get::<ClusterConfig>("shop").unwrap().spec.node_pools[0].id, uid);
        assert_eq!((sim.count("create node pool"), sim.count("delete node pool")), (1, 0));
        Ok(())
    });
}

fn pool(name: &str, patch: Value) -> Value {
    let mut pool = sample()["spec"]["nodePools"][0].take();
    json_patch::merge(&mut pool, &patch);
    pool["name"] = name.into();
    pool
}

fn names(model: &Model) -> Vec<Value> {
    model.made(Kind::Pool).iter().map(|pool| pool["metadata"]["name"].clone()).collect()
}
