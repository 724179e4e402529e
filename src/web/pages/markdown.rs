//! Turns the Markdown of the summary comment's words into HTML that can hold no link, image or markup of its own.

use maud::Render;
use pulldown_cmark::{Event, Parser, Tag, TagEnd, html};

use crate::web::views::Markdown;

impl Render for Markdown {
    fn render_to(&self, buffer: &mut String) {
        let events = Parser::new(&self.0).filter_map(|event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            // The words go into a line of the page, so they get no paragraph of their own.
            Event::End(TagEnd::Paragraph) => Some(Event::SoftBreak),
            Event::Start(Tag::Paragraph | Tag::Link { .. } | Tag::Image { .. })
            | Event::End(TagEnd::Link | TagEnd::Image) => None,
            event => Some(event),
        });
        html::push_html(buffer, events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_and_emphasis_stay_and_markup_becomes_text() {
        let words = Markdown("**Wait** for `<b>` <i>now</i> [here](javascript:go) ![seen](/a.png)".into());
        assert_eq!(
            words.render().into_string(),
            "<strong>Wait</strong> for <code>&lt;b&gt;</code> &lt;i&gt;now&lt;/i&gt; here seen\n"
        );
    }
}
