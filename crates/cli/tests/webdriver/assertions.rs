//! Checks that apply to every page.

use serde_json::json;

use super::Browser;

/// Lists the visible text below WCAG AA's contrast of 4.5, and the controls that the keyboard cannot reach.
const ACCESSIBILITY_SCRIPT: &str = r#"(() => {
    const computeLuminance = (color) => {
        const [r, g, b] = color.match(/[\d.]+/g).map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const getBackground = (element) => {
        const color = getComputedStyle(element).backgroundColor;
        return color.startsWith("rgba") ? getBackground(element.parentElement) : color;
    };
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const visible = [...document.querySelectorAll("body *")].filter((element) => element.getClientRects().length > 0);
    return visible.filter((element) => {
        const style = getComputedStyle(element);
        const colors = [element instanceof SVGElement ? style.fill : style.color, getBackground(element)];
        const ratio = hasText(element) ? computeLuminance(colors[0]) / computeLuminance(colors[1]) : Infinity;
        const isControl = ["pointer", "crosshair"].includes(style.cursor);
        return Math.max(ratio, 1 / ratio) < 4.5 || (isControl && !element.closest("a[href], button, [tabindex='0']"));
    }).map((element) => element.outerHTML.slice(0, 80));
})()"#;

impl Browser {
    #[track_caller]
    pub fn assert_no_errors_or_requests(&self) {
        assert_eq!(self.read_console_errors(), [""; 0]);
        let requests = self.read_request_urls();
        assert!(requests.iter().any(|url| url.ends_with("page.html")), "the request log does not contain page.html");
        assert!(requests.iter().all(|url| url.ends_with("page.html") || url.starts_with("data:")), "{requests:?}");
    }

    /// Asserts that the page fits a phone and a desktop, and is accessible in the light and the dark theme.
    #[track_caller]
    pub fn assert_accessible(&self) {
        for (width, scheme) in [(360, "dark"), (1280, "light")] {
            let viewport = json!({"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": false});
            self.send_devtools_command("Emulation.setDeviceMetricsOverride", viewport);
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.send_devtools_command("Emulation.setEmulatedMedia", features);
            self.evaluate_script("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
            assert!(self.evaluate_script("document.documentElement.scrollWidth").as_u64().unwrap() <= width);
            assert_eq!(self.evaluate_script(ACCESSIBILITY_SCRIPT), json!([]), "{scheme} theme");
        }
    }
}
