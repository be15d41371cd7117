from captcha_server.adversarial.classifiers import hub_name
from captcha_server.adversarial.language import SIGLIP
from captcha_server.adversarial.weights import REVISIONS
from captcha_server.audit import approval, fine_tuned_solvers, vision_language
from captcha_server.cli.perturb import perturb
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.recipes import PRESETS
from captcha_server.recipes.schema import split_model
from captcha_server.reproduction.enhancement import NETWORKS
from captcha_server.studies.templates import TEMPLATES


def test_every_default_model_is_pinned(engine, settings):
    designs = [design_of(active_recipe(engine)) for _, design_of in TEMPLATES.values()]
    conditions = [condition for design in designs for condition in design.conditions]
    recipes = [*PRESETS.values(), *(condition.recipe for condition in conditions)]
    models = [
        *(
            model
            for recipe in recipes
            for model in (
                *recipe.surrogates,
                recipe.judge,
                *recipe.scene_surrogates,
                *recipe.own_surrogates,
                recipe.scene_judge,
            )
        ),
        *approval.MODELS,
        *fine_tuned_solvers.SOLVERS,
        *settings.solver_models,
        *NETWORKS.values(),
        SIGLIP,
        vision_language.MODEL,
        hub_name(next(option.default for option in perturb.params if option.name == "model")),
    ]
    assert {split_model(model)[0] for model in models} - REVISIONS.keys() == set()
