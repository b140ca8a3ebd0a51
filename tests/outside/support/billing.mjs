// The drift example as a service: its repository on GitHub, and its vendor, whose document can change.
import { github } from "./github.mjs";
import { example, loopback, until } from "./salve.mjs";
import { alert, signed } from "./senders.mjs";

const files = example("drift");

export async function billing(t, more = "") {
  const hub = await github(t, files);
  const vendor = { document: files["vendor-old.yaml"], reads: 0 };
  const url = await loopback(t, () => (vendor.reads++, [200, vendor.document]));
  const service = `[services.billing]\nrepository = "team/app"\ninstall = "touch installed && ! cat /proc/$PPID/environ"\ncheck = "test -f installed && node --test"\nspecs = ["${url}/openapi.yaml"]\n${more}\n`;
  /** The vendor changes, once salve has seen how it was. */
  async function change() {
    await until("a look at the vendor's document", () => vendor.reads);
    vendor.document = files["vendor-new.yaml"];
  }
  return {
    hub,
    change,
    settings: hub.settings + service,
    /** The same, and Sentry reports the first failure. */
    async drift(salve, title = files["error.log"].split("\n")[0]) {
      await change();
      const frames = [{ function: "chargeSubscriber", abs_path: "/srv/app/billing.mjs", lineno: 13 }];
      const reply = await salve.webhook(
        "sentry",
        signed("sentry", alert("sentry", { subject: "billing", title, frames })),
      );
      return (await reply.json()).incidents[0];
    },
  };
}
